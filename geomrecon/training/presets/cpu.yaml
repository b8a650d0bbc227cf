# The slim model on a frozen backbone, for a few CPU cores.
model:
  freeze_backbone: true
run:
  cache_features: true
