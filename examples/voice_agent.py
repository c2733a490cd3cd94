"""A telephone between a caller's 20 ms frames and a voice agent, as the agent's test would have it.

Run it with: python examples/voice_agent.py FILE [CHAIN]
"""

import argparse
import asyncio
import time

import numpy as np

import handsetlab as hl

RATE_HZ = 16000
FRAME = RATE_HZ // 50


async def caller(samples):
    """Frames at the pace of speech, as a microphone or a speech synthesiser would give them."""
    started = time.monotonic()
    for start in range(0, len(samples), FRAME):
        await asyncio.sleep(started + (start + FRAME) / RATE_HZ - time.monotonic())
        yield samples[start : start + FRAME]


async def telephone(frames, stream):
    """The frames after the chain. A stream gives what is ready, so that is cut to 20 ms again."""
    size, ready = stream.out_rate_hz // 50, np.zeros(0, np.float32)
    async for frame in frames:
        # A frame takes about a millisecond at most, so it can stay on the event loop.
        ready = np.append(ready, stream.process(frame))
        while len(ready) >= size:
            yield ready[:size]
            ready = ready[size:]
    ready = np.append(ready, stream.flush())
    for start in range(0, len(ready), size):
        yield ready[start : start + size]


async def agent(frames):
    """A stand-in for the agent under test. It only listens."""
    return np.concatenate([frame async for frame in frames])


async def main(path, chain):
    speech = hl.resample(hl.read(path).mono(), RATE_HZ)
    # With no recording at hand, state the level that the speech will have: speech_dbov=-26.
    stream = hl.load_chain(chain).stream(RATE_HZ, seed=0, key="call-1", like=speech)
    heard = await agent(telephone(caller(speech.samples), stream))
    print(f"said {speech.duration_s:.2f} s, heard {len(heard) / stream.out_rate_hz:.2f} s")
    print(f"the line held back {1000 * stream.latency_s:.0f} ms at most")
    return heard


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", metavar="FILE")
    parser.add_argument("chain", metavar="CHAIN", nargs="?", default="mobile")
    asyncio.run(main(**vars(parser.parse_args())))
