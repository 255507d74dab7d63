"""Pretrained networks, through timm. Nothing here imports torch before a network is run."""
