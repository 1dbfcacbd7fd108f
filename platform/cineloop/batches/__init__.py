"""Tensors only: the pool on the device, samplers and batch augmentation."""
