"""The layouts that store pairs ready cut: the classic scripts', and Caffe's."""
