"""Saves timm's ResNet-18, which is trained on ImageNet, as resnet18.onnx."""

import timm
import torch

model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
torch.onnx.export(model, (torch.zeros(1, 3, 224, 224),), "resnet18.onnx")
