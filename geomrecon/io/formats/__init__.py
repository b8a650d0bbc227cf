"""One module per mesh format. `geomrecon.io.surfaces` specifies the functions of each."""
