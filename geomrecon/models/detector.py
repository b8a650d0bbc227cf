"""torchvision's Mask R-CNN, on feature maps that were computed outside it."""

from typing import Any

import torch
from torch import Tensor, nn
from torchvision.models.detection import MaskRCNN
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.mask_rcnn import MaskRCNNHeads, MaskRCNNPredictor
from torchvision.models.detection.roi_heads import paste_masks_in_image
from torchvision.ops import FeaturePyramidNetwork, MultiScaleRoIAlign
from torchvision.ops.feature_pyramid_network import LastLevelMaxPool

from geomrecon.data import Batch
from geomrecon.metrics import Objects
from geomrecon.models.backbone import COARSEST_STRIDE
from geomrecon.models.config import ModelConfig

Sizes = list[tuple[int, int]]
_BOX_POOL_SIDE = 7
_LOSS_NAMES = {
    "loss_objectness": "proposal_score",
    "loss_rpn_box_reg": "proposal_box",
    "loss_classifier": "class",
    "loss_box_reg": "box",
    "loss_mask": "mask",
}


class Detector(nn.Module):
    """Finds boxes, labels and masks, at the images' own resolution.

    Its boxes are amodal. Its masks are visible ones if the training data has those.

    Args:
        channels: Of the backbone's feature maps, which end at stride 32.
        config: The sizes.
    """

    def __init__(self, channels: list[int], config: ModelConfig) -> None:
        super().__init__()
        width, classes = config.pyramid_channels, config.num_classes + 1
        pyramid = FeaturePyramidNetwork(channels, width, LastLevelMaxPool())
        pyramid.out_channels = width
        self.levels = [str(level) for level in range(len(channels))]
        anchors = [(config.smallest_anchor << level,) for level in range(len(channels) + 1)]

        def pool(side: int) -> MultiScaleRoIAlign:
            # The usual rule from box size to level, scaled with the anchors.
            return MultiScaleRoIAlign(
                self.levels,
                side,
                sampling_ratio=config.mask_size // 14,
                canonical_scale=2 * anchors[len(channels) - 1][0],
                canonical_level=5,
            )

        self.rcnn = MaskRCNN(
            pyramid,
            rpn_anchor_generator=AnchorGenerator(anchors, [(0.5, 1.0, 2.0)] * len(anchors)),
            rpn_pre_nms_top_n_train=config.proposals,
            rpn_pre_nms_top_n_test=config.proposals,
            rpn_post_nms_top_n_train=config.proposals,
            rpn_post_nms_top_n_test=config.proposals,
            box_roi_pool=pool(_BOX_POOL_SIDE),
            box_head=TwoMLPHead(width * _BOX_POOL_SIDE**2, config.box_features),
            box_predictor=FastRCNNPredictor(config.box_features, classes),
            box_score_thresh=config.min_score,
            box_batch_size_per_image=config.sampled_proposals,
            mask_roi_pool=pool(config.mask_size // 2),
            mask_head=MaskRCNNHeads(width, [width] * config.mask_convolutions, 1),
            mask_predictor=MaskRCNNPredictor(width, width, classes),
        )
        # torchvision does its box arithmetic in these outputs' type: bfloat16 is off by pixels.
        heads = self.rcnn.roi_heads
        for module in (pyramid, self.rcnn.rpn.head, heads.box_predictor, heads.mask_predictor):
            module.register_forward_hook(_widen_output)

    def forward(self, features: list[Tensor], image_sizes: Sizes) -> list[Objects]:
        """The detections of each image, best first."""
        results, _ = self._run(features, image_sizes, None)
        return [
            Objects(
                boxes=found["boxes"],
                scores=found["scores"],
                labels=found["labels"] - 1,
                masks=paste_masks_in_image(found["masks"], found["boxes"], size)[:, 0],
            )
            for found, size in zip(results, image_sizes, strict=True)
        ]

    def losses(self, features: list[Tensor], batch: Batch) -> dict[str, Tensor]:
        """Mask R-CNN's five losses."""
        fields = {"boxes": batch.boxes, "labels": batch.labels + 1, "masks": batch.seen_masks}
        targets = [
            dict(zip(fields, values, strict=True))
            for values in zip(
                *(value.split(batch.counts) for value in fields.values()), strict=True
            )
        ]
        _, losses = self._run(features, batch.image_sizes, targets)
        return {_LOSS_NAMES[name]: loss for name, loss in losses.items()}

    def _run(
        self, features: list[Tensor], image_sizes: Sizes, targets: list[dict[str, Tensor]] | None
    ) -> tuple[list[dict[str, Tensor]], dict[str, Tensor]]:
        # torchvision chooses between losses and detections by the mode. No layer depends on it.
        self.rcnn.train(targets is not None)
        pyramid = self.rcnn.backbone(dict(zip(self.levels, features, strict=True)))
        padded = [COARSEST_STRIDE * side for side in features[-1].shape[2:]]
        images = ImageList(torch.empty(len(image_sizes), 0, *padded), image_sizes)
        proposals, proposal_losses = self.rcnn.rpn(images, pyramid, targets)
        # The pooler guesses each level's stride from these sizes, once, so they must be exact.
        for pool in (self.rcnn.roi_heads.box_roi_pool, self.rcnn.roi_heads.mask_roi_pool):
            if pool.scales is None:
                pool(pyramid, [boxes[:0] for boxes in proposals], [padded])
        results, losses = self.rcnn.roi_heads(pyramid, proposals, image_sizes, targets)
        return results, proposal_losses | losses


def _widen_output(_module: nn.Module, _inputs: Any, output: Any) -> Any:
    if isinstance(output, Tensor):
        return output.to(torch.promote_types(output.dtype, torch.float32))
    if isinstance(output, dict):
        return {name: _widen_output(_module, _inputs, part) for name, part in output.items()}
    return [_widen_output(_module, _inputs, part) for part in output]
