"""ITU-T G.729 Annex A, with the DTX and comfort noise of Annex B, from bcg729."""

import ctypes
from collections.abc import Sequence

import numpy as np

from handsetlab.degrade.codecs.coder import Coder, Packets, Pcm, Settings, frame_addresses
from handsetlab.degrade.codecs.libraries import BYTE, POINTER, Library

# It is under the GPL, so it is loaded from the system and never distributed with this package.
_BCG729 = Library("bcg729", 0, "libbcg729-0")
_SPEECH_BYTES = 10


class G729(Coder):
    bitrates_kbps = (8,)
    conceals = True
    sid_bytes = 2
    high_passes_hz = (90, 65)  # Butterworth filters with the phase of its own at 140 and 100 Hz
    frame, delay = 80, 40

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        function = _BCG729.function
        encoder = function("initBcg729EncoderChannel", POINTER, BYTE)(settings.dtx)
        self._encoder = _BCG729.state(self, encoder, "closeBcg729EncoderChannel")
        decoder = function("initBcg729DecoderChannel", POINTER)()
        self._decoder = _BCG729.state(self, decoder, "closeBcg729DecoderChannel")
        self._encode = function("bcg729Encoder", None, *[POINTER] * 4)
        self._decode = function("bcg729Decoder", None, POINTER, POINTER, *[BYTE] * 4, POINTER)

    def encode(self, pcm: Pcm) -> Sequence[bytes]:
        packet, size = ctypes.create_string_buffer(_SPEECH_BYTES), BYTE()
        size_address = ctypes.addressof(size)
        packets = []
        for frame in frame_addresses(pcm, self.frame):
            self._encode(self._encoder, frame, packet, size_address)
            packets.append(packet.raw[: size.value])
        return packets

    def decode(self, packets: Packets) -> Pcm:
        pcm = np.empty(len(packets) * self.frame, np.int16)
        for packet, frame in zip(packets, frame_addresses(pcm, self.frame), strict=True):
            size, lost = len(packet or b""), packet is None
            # An empty packet was never sent: with no bits to read, the comfort noise goes on.
            pause = not lost and size < _SPEECH_BYTES
            self._decode(self._decoder, packet or None, size, lost, pause, False, frame)
        return pcm
