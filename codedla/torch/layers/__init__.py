"""A model whose large linear layers are coded matrices."""
