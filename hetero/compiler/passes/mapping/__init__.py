"""Maps work-items to a CPU's threads or to a GPU's grid."""
