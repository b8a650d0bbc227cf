# The silhouette paper's sizes and a full Mask R-CNN, for GPUs.
model:
  finest_stride: 4
  pyramid_channels: 256
  proposals: 1000
  sampled_proposals: 512
  box_features: 1024
  mask_convolutions: 4
  mask_size: 28
  roi_channels: 128
data:
  image_size: [480, 640]
  rooms: {train: 400000, val: 1000, test: 5000}
train:
  steps: 250000
  batch_size: 8
  learning_rate: 1.0e-4
run:
  workers: 8
  checkpoint_every: 1000
  validate_every: 5000
