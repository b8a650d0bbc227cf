"""glTF 2.0, shared by the `.glb` and `.gltf` format modules.

`document` decodes a file and `scene` evaluates its geometry. `importing` and `exporting` convert to
and from a `Surface`. An asset that came from glTF is instead saved by `editing`, which changes only
the vertex data of the source document. `serialization` writes either result.
"""
