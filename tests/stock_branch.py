"""The mesh branch and its losses on PyTorch3D's own ops, with the weights of ours."""

import torch
from pytorch3d.loss import chamfer_distance, mesh_edge_loss
from pytorch3d.ops import GraphConv, SubdivideMeshes, cubify, sample_points_from_meshes, vert_align
from pytorch3d.utils import ico_sphere


def stock_stages(branch, maps):
    """Each stage's meshes, and the voxel logits."""
    logits = branch.voxel_head(maps) if branch.voxel_head else None
    if logits is None:
        meshes = ico_sphere(branch.variant.sphere_level).extend(len(maps))
    else:
        meshes = cubify(logits.sigmoid(), branch.threshold, align="corner")
    stages, earlier = [], []
    for stage in branch.stages:
        if earlier and branch.variant.subdivides:
            meshes, features = SubdivideMeshes()(meshes, earlier[0])
            earlier = [features]
        verts = meshes.verts_packed()
        sampled = vert_align(maps.float(), meshes, True, padding_mode="border", align_corners=False)
        inputs = [*earlier, stage.bottleneck(sampled[:, :, None, None])[:, :, 0, 0].relu()]
        for ours in stage.convolutions:
            with torch.device("meta"):
                layer = GraphConv(ours.w0.in_features, ours.w0.out_features)
            layer.w0, layer.w1 = ours.w0, ours.w1
            inputs = [layer(torch.cat([*inputs, verts], 1), meshes.edges_packed()).relu()]
        earlier = inputs
        meshes = meshes.offset_verts(stage.offset(torch.cat([*inputs, verts], 1)).tanh())
        stages.append(meshes)
    return stages, logits


def stock_losses(stages, target, count):
    """Chamfer, normal and edge losses, each summed over the stages."""
    points, normals = sample_points_from_meshes(target, count, return_normals=True)
    totals = 0
    for meshes in stages:
        own, own_normals = sample_points_from_meshes(meshes, count, return_normals=True)
        pair = chamfer_distance(own, points, x_normals=own_normals, y_normals=normals)
        totals = totals + torch.stack([*pair, mesh_edge_loss(meshes)])
    return totals
