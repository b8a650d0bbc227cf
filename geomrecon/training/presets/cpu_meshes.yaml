# A slim mesh model on a frozen backbone, for a few CPU cores.
model:
  name: mesh_rcnn
  freeze_backbone: true
data:
  rooms: {train: 6000, val: 50, test: 200}
  augment: true
train:
  steps: 4000
  batch_size: 8
run:
  cache_features: true
