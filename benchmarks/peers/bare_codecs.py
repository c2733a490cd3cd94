"""Each codec's library with nothing around it: 16-bit samples at its own rate, there and back.

The settings are the `codec` step's defaults. None of that step's code is used.
"""

import ctypes
from ctypes import c_int, c_void_p
from functools import partial

import av
import numpy as np

from handsetlab.degrade.codecs.opus import libopus

RATES_HZ = dict.fromkeys(("ulaw", "alaw", "gsm", "g726", "g723.1", "g729", "amr-nb"), 8000)
RATES_HZ |= dict.fromkeys(("g722", "amr-wb", "opus", "mp3", "aac"), 16000)


def function(library, name, arguments, result=c_int):
    """`arguments` has a letter for each: p for a pointer and i for an integer."""
    found = getattr(ctypes.CDLL(library), name)
    found.argtypes, found.restype = [c_void_p if c == "p" else c_int for c in arguments], result
    return found


def frames(pcm, size):
    return range(pcm.ctypes.data, pcm.ctypes.data + 2 * (len(pcm) - size + 1), 2 * size)


def gsm(pcm):
    call = partial(function, "libgsm.so.1")
    create = call("gsm_create", "", c_void_p)
    encode, decode = call("gsm_encode", "ppp"), call("gsm_decode", "ppp")
    encoder, decoder, packet = create(), create(), ctypes.create_string_buffer(33)
    for frame in frames(pcm, 160):
        encode(encoder, frame, packet)
        decode(decoder, packet, frame)


def amr_nb(pcm):
    call = partial(function, "libopencore-amrnb.so.0")
    encoder = call("Encoder_Interface_init", "i", c_void_p)(0)
    decoder = call("Decoder_Interface_init", "", c_void_p)()
    encode, decode = (
        call("Encoder_Interface_Encode", "pippi"),
        call("Decoder_Interface_Decode", "pppi"),
    )
    packet = ctypes.create_string_buffer(128)
    for frame in frames(pcm, 160):
        encode(encoder, 7, frame, packet, 0)
        decode(decoder, packet, frame, 0)


def amr_wb(pcm):
    sending = partial(function, "libvo-amrwbenc.so.0")
    receiving = partial(function, "libopencore-amrwb.so.0")
    encoder, decoder = sending("E_IF_init", "", c_void_p)(), receiving("D_IF_init", "", c_void_p)()
    encode, decode = sending("E_IF_encode", "pippi"), receiving("D_IF_decode", "pppi")
    packet = ctypes.create_string_buffer(128)
    for frame in frames(pcm, 320):
        encode(encoder, 2, frame, packet, 0)
        decode(decoder, packet, frame, 0)


def g729(pcm):
    call = partial(function, "libbcg729.so.0")
    encoder = call("initBcg729EncoderChannel", "i", c_void_p)(0)
    decoder = call("initBcg729DecoderChannel", "", c_void_p)()
    encode, decode = call("bcg729Encoder", "pppp"), call("bcg729Decoder", "ppiiiip")
    packet, size = ctypes.create_string_buffer(10), ctypes.create_string_buffer(8)
    for frame in frames(pcm, 80):
        encode(encoder, frame, packet, size)
        decode(decoder, packet, 10, 0, 0, 0, frame)


def opus(pcm):
    call = partial(function, libopus().bundled or "libopus.so.0")
    encoder = call("opus_encoder_create", "iiip", c_void_p)(16000, 1, 2048, None)
    decoder = call("opus_decoder_create", "iip", c_void_p)(16000, 1, None)
    for request, value in (4002, 16000), (4010, 10):  # the bit rate and the complexity
        call("opus_encoder_ctl", "pii")(encoder, request, value)
    encode, decode = call("opus_encode", "ppipi"), call("opus_decode", "ppipii")
    packet = ctypes.create_string_buffer(1276)
    for frame in frames(pcm, 320):
        decode(decoder, packet, encode(encoder, frame, 320, packet, 1276), frame, 320, 0)


def pyav(encoder_name, decoder_name, rate_hz, bit_rate, pcm, form="s16", **options):
    encoder = av.CodecContext.create(encoder_name, "w")
    decoder = av.CodecContext.create(decoder_name, "r")
    for context in encoder, decoder:
        context.sample_rate, context.layout, context.bit_rate = rate_hz, "mono", bit_rate
        context.thread_count = 1
    encoder.format, decoder.options, encoder.options = form, dict(options), dict(options)
    encoder.open()
    decoder.extradata = encoder.extradata
    samples = pcm * np.float32(2**-15) if form == "fltp" else pcm
    frame = av.AudioFrame.from_ndarray(samples[None], form, "mono")
    frame.sample_rate = rate_hz
    for packet in [*encoder.encode(frame), *encoder.encode(None)]:
        decoder.decode(packet)


ROUND_TRIPS = {
    "ulaw": partial(pyav, "pcm_mulaw", "pcm_mulaw", 8000, 64000),
    "alaw": partial(pyav, "pcm_alaw", "pcm_alaw", 8000, 64000),
    "gsm": gsm,
    "g726": partial(pyav, "g726", "g726", 8000, 32000, bits_per_coded_sample="4"),
    "g722": partial(pyav, "g722", "g722", 16000, 64000, frame_size="2048"),
    "g723.1": partial(pyav, "g723_1", "g723_1", 8000, 6300),
    "g729": g729,
    "amr-nb": amr_nb,
    "amr-wb": amr_wb,
    "opus": opus,
    "mp3": partial(
        pyav, "libmp3lame", "mp3float", 16000, 32000, form="fltp", compression_level="7"
    ),
    "aac": partial(pyav, "aac", "aac", 16000, 32000, form="fltp"),
}
