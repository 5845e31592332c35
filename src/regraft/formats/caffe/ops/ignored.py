"""The settings that a layer's function may leave unread. Any other that differs from its default is refused."""

from regraft.formats.caffe import caffe_layer

# The reader has used these.
caffe_layer.ignore(r"name|type|bottom|top|phase|(include|exclude)\..*")

# These serve training, logging or speed. A deploy file often keeps the `loss_param` of the layer that Softmax replaced.
caffe_layer.ignore(r"loss_weight|propagate_down|loss_param\..*")
caffe_layer.ignore(r".*\.(moving_average_fraction|momentum|stable_prod_grad|force_nd_im2col|debug_info)")
caffe_layer.ignore(r"detection_output_param\.(visualize|visualize_threshold|save_file)")

# These go unread only in the cases that are noted, and Caffe ignores them there too.
for layer_type, settings in {
    "BatchNorm": r"batch_norm_param\.(use_global_stats|scale_bias)",  # NVCaffe goes by the phase
    "Bias": r"bias_param\.(axis|num_axes)",  # with a second bottom, or a scalar
    "BN": r"bn_param\.(eps|frozen)",
    "ConvolutionDepthwise": r"convolution_param\.(group|num_output)",
    "Im2col": r"convolution_param\.(num_output|group|bias_term)",
    "InfogainLoss": r"infogain_loss_param\.source",  # a third bottom takes its place
    "Interp": r"interp_param\.(height|width)",  # a second bottom or a factor takes their place
    "LRN": r"lrn_param\.k",  # within a channel
    "MVN": r"mvn_param\.eps",  # if the variance is not normalised
    "Pooling": r"pooling_param\.(ceil_mode|round_mode)",  # if it is global
    "PriorBox": r"prior_box_param\.flip",  # with no aspect ratios
    "Scale": r"scale_param\.(axis|num_axes)",
    "Upsample": r"upsample_param\.(scale_[hw]|pad_out_[hw])",  # if the size is given
}.items():
    caffe_layer.ignore(settings, layer_type)
