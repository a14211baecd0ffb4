"""LangSCD: the backbones, the language enhancer, and the folder that holds a trained model."""
