"""A plain shorten encoder, from Robinson's report, to make SPHERE files that use every command."""

import numpy as np

POLYNOMIALS = [(), (1,), (2, -1), (3, -3, 1)]
LPC = (40, -12)  # In 32nds.


def rice(value, width):
    return "0" * (value >> width) + "1" + (f"{value % 2**width:0{width}b}" if width else "")


def signed(value, width):
    return rice(2 * value if value >= 0 else -2 * value - 1, width)


def long(value):
    return rice(value.bit_length(), 2) + rice(value, value.bit_length())


def towards_zero(numerator, denominator):
    return int(numerator / denominator)


def shorten(numbers, sample_type, version, shifts=(0,), commands=(0, 1, 2, 3, 7), size=64):
    """`numbers` (frames, channels) are already shifted down. Blocks take shifts in turn."""
    channels, rounds = numbers.shape[1], version > 1
    bits = [long(value) for value in (sample_type, channels, size, len(LPC), 4, 0)]
    histories, means = [[0] * 3 for _ in range(channels)], [[0] * 4 for _ in range(channels)]
    turn = 0
    for start in range(0, len(numbers), size):
        if len(numbers) - start < size:
            bits += [rice(5, 2), long(len(numbers) - start)]
        for channel, block in enumerate(numbers[start : start + size].T.tolist()):
            shift, command = shifts[turn % len(shifts)], commands[turn % len(commands)]
            turn += 1
            mean = towards_zero(sum(means[channel][-4:]) + 2 * rounds, 4) >> shift * rounds
            past, residuals = histories[channel], []
            for value in block:
                if command == 7:
                    dot = sum(c * (past[-1 - lag] - mean) for lag, c in enumerate(LPC))
                    guess = (dot + 32 * rounds >> 5) + mean
                else:
                    terms = (c * past[-1 - lag] for lag, c in enumerate(POLYNOMIALS[command]))
                    guess = sum(terms) if command else mean
                residuals.append(value - guess)
                past.append(value)
            bits += [rice(6, 2), rice(shift, 2)]
            if any(block):
                energy = int(np.abs(residuals).mean()).bit_length()
                bits += [rice(command, 2), rice(energy, 3)]
                if command == 7:
                    bits += [rice(len(LPC), 2), *(signed(c, 6) for c in LPC)]
                bits += [signed(residual, energy + 1) for residual in residuals]
            else:
                bits.append(rice(8, 2))
            total = sum(block) + len(block) // 2 * rounds
            means[channel].append(towards_zero(total, len(block)) << shift * rounds)
    text = "".join(bits) + rice(4, 2)
    text += "0" * (-len(text) % 32)
    return b"ajkg" + bytes([version]) + int(text, 2).to_bytes(len(text) // 8)


def sphere(stream, frames, channels, coding, checksum=None):
    coding += f",embedded-shorten-v{'2.00' if stream[4] == 2 else '1.09'}"
    lines = [
        "NIST_1A\n   1024",
        f"channel_count -i {channels}\nsample_count -i {frames}\nsample_rate -i 8000",
        "sample_n_bytes -i 2\nsample_byte_format -s2 01"
        if "pcm" in coding
        else "sample_n_bytes -i 1",
        f"sample_coding -s{len(coding)} {coding}",
        *([] if checksum is None else [f"sample_checksum -i {checksum % 65536}"]),
        "end_head\n",
    ]
    return "\n".join(lines).encode().ljust(1024) + stream
