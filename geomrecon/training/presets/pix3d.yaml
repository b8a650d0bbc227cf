# Mesh R-CNN's sizes on Pix3D's first split, for GPUs.
model:
  name: mesh_rcnn
  backbone: resnet50
  finest_stride: 4
  pyramid_channels: 256
  proposals: 1000
  sampled_proposals: 64
  box_features: 1024
  mask_convolutions: 4
  mask_size: 28
  roi_channels: 128
  roi_convolutions: 4
  roi_voxels: 24
  graph_convolutions: 3
  graph_channels: 128
  surface_samples: 5000
data:
  kind: pix3d
  root: pix3d
  splits: {train: s1_train, val: null, test: s1_test}
  image_size: [800, 800]
train:
  steps: 11000
  batch_size: 16
  learning_rate: 2.0e-4
run:
  workers: 8
  checkpoint_every: 1000
