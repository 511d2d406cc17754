"""Run by a TensorFlow's own Python: saves one small network in each way that the release has."""

import numpy as np
import tensorflow as tf

OLD = tf.__version__.startswith("1.")
v1, layers = tf.compat.v1, tf.keras.layers


def network(last=None):
    x = layers.Input((8, 8, 3), name="x")
    y = layers.BatchNormalization()(layers.Conv2D(4, 3, name="conv")(x))
    return tf.keras.Model(x, (last or layers.Activation("relu", name="y"))(y))


def freeze(model, name):
    session = tf.keras.backend.get_session()
    tf.identity(model.output, name="out")
    graph = v1.graph_util.convert_variables_to_constants(session, session.graph_def, ["out"])
    tf.io.write_graph(graph, ".", name + ".pb", as_text=False)
    return graph


if OLD:
    freeze(network(), "training-branches")
    tf.keras.backend.clear_session()
    tf.keras.backend.set_learning_phase(0)
    model = network()
    model.save("old.h5")
    tf.io.write_graph(freeze(model, "frozen"), ".", "text.pbtxt")

    with tf.Graph().as_default(), v1.Session() as session:
        a, b = (v1.placeholder(tf.float32, (1, 4), name) for name in ("z_first", "a_second"))
        weight = v1.Variable(np.float32([1, 2, 3, 4]))
        results = {"sum": tf.add(a * weight, b, "plus"), "difference": tf.subtract(a, b, "minus")}
        session.run(v1.global_variables_initializer())
        v1.train.Saver().save(session, "checkpoint/model.ckpt")
        v1.saved_model.simple_save(session, "old_saved", {"left": a, "right": b}, results)

    with tf.Graph().as_default() as graph:
        picture = tf.image.decode_jpeg(v1.placeholder(tf.string, (), "file"), 3)
        pixels = v1.image.resize_bilinear(tf.cast(picture, tf.float32)[None], (8, 8), name="pixels")
        tf.nn.softmax(tf.reduce_mean(pixels, (1, 2), name="colour") / 64, name="scores")
        tf.io.write_graph(graph.as_graph_def(), ".", "jpeg.pb", as_text=False)
else:
    model = network()
    model.save("new.keras")
    model.export("new_saved")
    network(layers.Lambda(lambda x: x * 2, output_shape=(6, 6, 4))).save("code.keras")
    network(layers.Lambda(lambda x: x * 2, output_shape=(6, 6, 4))).save("code.h5")

    converter = tf.lite.TFLiteConverter.from_saved_model("new_saved")
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    samples = np.random.RandomState(0).standard_normal((8, 1, 8, 8, 3)).astype(np.float32)
    converter.representative_dataset = lambda: ([sample] for sample in samples)
    converter.inference_input_type = converter.inference_output_type = tf.int8
    with open("int8.tflite", "wb") as file:
        file.write(converter.convert())

    a, b = (tf.TensorSpec((1, 4), name=name) for name in ("z_first", "a_second"))
    pair = tf.Module()
    pair.serve = tf.function(lambda x, y: {"z": x * 2 + y, "a": x - y}, input_signature=[a, b])
    tf.saved_model.save(pair, "pair_saved", pair.serve)
    pair.serve = tf.function(
        lambda x: {"y": tf.linalg.det(tf.reshape(x, (1, 2, 2)))}, input_signature=[a]
    )
    tf.saved_model.save(pair, "det_saved", pair.serve)

    def save_lite(name, function, **settings):
        pair.serve = tf.function(function, input_signature=[a])
        tf.saved_model.save(pair, name + "_saved", pair.serve)
        converter = tf.lite.TFLiteConverter.from_saved_model(name + "_saved")
        if settings:
            converter.optimizations = [tf.lite.Optimize.DEFAULT]
            converter.target_spec = tf.lite.TargetSpec(**settings)
        with open(name + ".tflite", "wb") as file:
            file.write(converter.convert())

    save_lite("half", lambda x: {"y": x * [0.1, 2, 3, 4]}, supported_types=[tf.float16])
    pair.total = tf.Variable(tf.zeros((1, 4)))
    save_lite("running-total", lambda x: {"y": pair.total.assign_add(x) * 2})
