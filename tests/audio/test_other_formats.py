"""Compressed, headerless and video files, made by the ffmpeg and sox programs."""

import gzip
import subprocess

import numpy as np
import pytest
import soundfile
from sounds import needs

import handsetlab as hl
from handsetlab.audio import ffmpeg as ffmpeg_module
from handsetlab.audio import files, libsndfile
from handsetlab.audio.files import extent_of, is_audio

pytestmark = needs("ffmpeg")
RATE_HZ, FRAMES = 16_000, 96_000


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    """Loud noise and then a quiet tone, so that the first frames misjudge the bit rate."""
    samples = 0.1 * np.sin(2 * np.pi * 440 * np.arange(FRAMES) / RATE_HZ)
    samples[:8000] = np.random.default_rng(0).uniform(-0.5, 0.5, 8000)
    hl.write(path := tmp_path_factory.mktemp("sound") / "in.wav", hl.Audio(samples, RATE_HZ))
    return path


def ffmpeg(source, options, target="-"):
    command = ["ffmpeg", "-i", source, *options.split(), target]
    return subprocess.run(command, capture_output=True, check=True).stdout


def assert_ends_in_the_tone(audio):
    last_second = audio.samples[-5 * audio.rate_hz // 4 : -audio.rate_hz // 4]
    spectrum = np.abs(np.fft.rfft(last_second)) * 2 / audio.rate_hz
    assert (spectrum.argmax(), spectrum.max()) == (440, pytest.approx(0.1, rel=0.25))


@pytest.mark.parametrize(
    ("name", "options", "padding"),
    [
        ("x.mp3", "-q:a 4", 0),
        ("no-length-frame.mp3", "-q:a 4 -write_xing 0 -id3v2_version 0", 2000),
        ("x.m4a", "", 0),
        ("x.mov", "", 0),
        ("x.mkv", "-c:a flac", 0),
        ("x.webm", "", 200),
        ("x.opus", "", 0),
        ("flac.oga", "-c:a flac", 0),
        ("x.aac", "", 2100),
        ("x.wv", "", 0),
        ("x.ts", "", 1200),
        ("x.flv", "-c:a aac", 2100),
        ("x.mpg", "", 1200),
        ("g722.wav", "-c:a g722", 0),
        ("mp3.wav", "-c:a mp3 -q:a 4", 2000),
    ],
)
def test_all_is_read_and_any_stretch_is_exact(tmp_path, sound, name, options, padding):
    ffmpeg(sound, options, tmp_path / name)
    path = (tmp_path / name).rename(tmp_path / "no suffix, ü:1")
    audio = hl.read(path)
    assert is_audio(path)
    assert audio.rate_hz == RATE_HZ and FRAMES <= len(audio) <= FRAMES + padding
    assert extent_of(path) == (RATE_HZ, len(audio))
    assert_ends_in_the_tone(audio)
    for start, end in [(4, 5), (0, 1), (1, 2), (5, 99), (98, 99)]:
        stretch = audio.samples[start * RATE_HZ : end * RATE_HZ]
        np.testing.assert_array_equal(hl.read(path, start, end).samples, stretch)


@pytest.mark.parametrize("codec", ["libvorbis", "libopus", "flac"])
def test_every_link_of_a_chained_ogg_is_read(tmp_path, sound, codec):
    link = ffmpeg(sound, f"-c:a {codec} -f ogg")
    (tmp_path / "one.ogg").write_bytes(link)
    (tmp_path / "three.ogg").write_bytes(link * 3)
    one = hl.read(tmp_path / "one.ogg").samples
    assert len(one) == FRAMES
    np.testing.assert_array_equal(hl.read(tmp_path / "three.ogg").samples, np.tile(one, 3))


def test_joined_files_are_read_whole_or_refused(tmp_path, sound):
    ffmpeg(sound, "-write_id3v1 1 -metadata title=a", mp3 := tmp_path / "x.mp3")
    mp3.write_bytes(mp3.read_bytes() * 2)
    assert len(hl.read(mp3)) >= 2 * FRAMES
    for suffix in ("flac", "sph"):
        hl.write(path := tmp_path / f"x.{suffix}", hl.read(sound))
        path.write_bytes(path.read_bytes() * 2)
        with pytest.raises(hl.HandsetlabError, match="joined end to end"):
            hl.read(path)


@pytest.mark.parametrize("container", ["ogg", "mp3", "adts"])
def test_a_change_of_rate_is_not_played_at_the_first_rate(tmp_path, sound, container):
    parts = [ffmpeg(sound, f"-ar {rate_hz} -f {container}") for rate_hz in (16_000, 8000)]
    (tmp_path / "x").write_bytes(b"".join(parts))
    with pytest.raises(hl.HandsetlabError, match=r"changes part of the way|cannot be decoded"):
        hl.read(tmp_path / "x")


@pytest.mark.parametrize("name", ["x.webm", "x.m4a", "x.wv", "x.caf", "x.opus", "x.wma"])
def test_a_file_cut_short_is_named(tmp_path, sound, name):
    ffmpeg(sound, "-movflags faststart" if name == "x.m4a" else "", path := tmp_path / name)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(hl.HandsetlabError, match="damaged: it is truncated"):
        hl.read(path)


@pytest.mark.parametrize("name", ["x.avi", "x.voc", "sox.voc"])
def test_a_cut_is_found_where_ffmpeg_reports_none(tmp_path, sound, name):
    if name == "sox.voc":
        ffmpeg(sound, "", path := tmp_path / name)
        # One block whose length is 8 bytes short, as sox writes it.
        pcm = sound.read_bytes()[44:]
        opening = path.read_bytes()[:42]
        path.write_bytes(
            opening[:27] + (len(pcm) + 4).to_bytes(3, "little") + opening[30:] + pcm + b"\0"
        )
    else:
        ffmpeg(sound, "-c:a pcm_s16le", path := tmp_path / name)
    assert len(hl.read(path)) == pytest.approx(FRAMES, abs=4)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(hl.HandsetlabError, match="damaged: it is truncated"):
        hl.read(path)


@pytest.mark.parametrize("options", ["-q:a 4", "-ar 44100 -ac 2 -write_id3v1 1 -metadata title=x"])
def test_both_decoders_of_mp3_give_the_same_samples(tmp_path, sound, options):
    ffmpeg(sound, options, path := tmp_path / "x.mp3")
    other = ffmpeg_module.reader(path, (), wav=False, to_the_end=False, marked=True).read()
    np.testing.assert_allclose(libsndfile.mp3_reader(path).read().samples, other.samples, atol=1e-5)


def test_an_mp3_with_a_hole_in_it_is_named(tmp_path, sound):
    ffmpeg(sound, "-b:a 64k", path := tmp_path / "x.mp3")
    content = path.read_bytes()
    path.write_bytes(content[:20_000] + bytes(4096) + content[24_096:])
    with pytest.raises(hl.HandsetlabError, match="damaged"):
        hl.read(path)


def test_videos(tmp_path, sound):
    picture = "-f lavfi -i color=s=16x16:d=9:r=2 -c:v mpeg4"
    ffmpeg(sound, picture, tmp_path / "longer-than-its-sound.mp4")
    assert len(hl.read(tmp_path / "longer-than-its-sound.mp4")) == FRAMES
    for name, options, cause in [
        ("mute.mkv", f"{picture} -an", "no sound track"),
        ("sides.mkv", "-map 0 -map 0", "2 sound tracks"),
    ]:
        ffmpeg(sound, options, tmp_path / name)
        with pytest.raises(hl.HandsetlabError, match=cause):
            hl.read(tmp_path / name)


@needs("sox")
@pytest.mark.parametrize(
    ("suffix", "sox_type", "rate_hz"),
    [
        ("ul", "ul", 8000),
        ("MULAW", "ul", 8000),
        ("alaw", "al", 8000),
        ("sln", "s16", 8000),
        ("sln16", "s16", 16_000),
        ("sln44", "s16", 44_100),
        ("gsm", "gsm", 8000),
        ("vox", "vox", 8000),
    ],
)
def test_telephone_files_are_what_sox_makes_of_them(tmp_path, sound, suffix, sox_type, rate_hz):
    form, path = ["-t", sox_type, "-r", str(rate_hz), "-c", "1"], tmp_path / f"x.{suffix}"
    subprocess.run(["sox", sound, *form, path], check=True)
    subprocess.run(["sox", *form, path, "-b", "16", "-e", "signed", tmp_path / "x.wav"], check=True)
    ours, theirs = hl.read(path), hl.read(tmp_path / "x.wav")
    assert ours.rate_hz == rate_hz and is_audio(path)
    # The two decoders of Dialogic's ADPCM round differently.
    np.testing.assert_allclose(ours.samples, theirs.samples, atol=0.02 * (suffix == "vox"))


def test_bare_g722_equals_g722_in_wav(tmp_path, sound):
    ffmpeg(sound, "", tmp_path / "x.g722")
    ffmpeg(sound, "-c:a g722", tmp_path / "x.wav")
    bare = hl.read(tmp_path / "x.g722")
    np.testing.assert_array_equal(bare.samples, hl.read(tmp_path / "x.wav").samples)
    assert_ends_in_the_tone(bare)


@needs("sox")
def test_the_pauses_of_amr_keep_their_time(tmp_path):
    hl.write(tmp_path / "x.wav", hl.Audio(np.zeros(16_000), 8000))
    subprocess.run(["sox", tmp_path / "x.wav", "-t", "amr-nb", tmp_path / "x.amr"], check=True)
    assert len(hl.read(tmp_path / "x.amr")) == 16_000


@pytest.mark.parametrize("name", ["x.pcm", "x.raw", "x.wav", "x.mp3", "x.gsm", "x"])
def test_headerless_samples_never_become_another_sound(tmp_path, sound, name):
    pcm = np.r_[-1, 16, hl.read(sound).samples * 32768].astype("<i2")
    pcm.tofile(path := tmp_path / name)
    with pytest.raises(hl.HandsetlabError, match=r"--raw|damaged"):
        hl.read(path)
    if name != "x.mp3":
        np.testing.assert_array_equal(hl.read(path, raw="PCM16:16000").samples * 32768, pcm)


def test_a_header_counts_for_more_than_a_suffix_or_a_given_form(tmp_path, sound):
    for name in ("x.pcm", "x.ul"):
        (tmp_path / name).write_bytes(sound.read_bytes())
        assert extent_of(tmp_path / name) == (RATE_HZ, FRAMES)
    assert hl.read(sound, raw="ulaw:8000").rate_hz == RATE_HZ


def test_packed_audio_and_playlists_are_named(tmp_path, sound):
    (tmp_path / "x.wav.gz").write_bytes(gzip.compress(sound.read_bytes()))
    assert is_audio(tmp_path / "x.wav.gz")
    with pytest.raises(hl.HandsetlabError, match="unpacked first"):
        hl.read(tmp_path / "x.wav.gz")
    (tmp_path / "other.wav").write_bytes(sound.read_bytes())
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile other.wav\n")
    with pytest.raises(hl.HandsetlabError, match="not audio"):
        hl.read(tmp_path / "list.mp4")


@pytest.mark.parametrize(
    "content",
    [b"Go " * 900, b"G" * 900, "notes".encode("utf-16"), b"\0\0\0\x18ftypheic", b"ID3 tags\n"],
)
def test_text_and_pictures_are_not_audio(tmp_path, content):
    (tmp_path / "x.dat").write_bytes(content)
    assert not is_audio(tmp_path / "x.dat")


def test_the_segments_of_a_compressed_file_cost_one_decoding(tmp_path, sound, monkeypatch):
    ffmpeg(sound, "", path := tmp_path / "x.m4a")
    decoded, convert = [], ffmpeg_module._samples
    monkeypatch.setattr(
        ffmpeg_module, "_samples", lambda frame: decoded.append(frame.samples) or convert(frame)
    )
    for start in np.random.default_rng(0).uniform(0.1, 5, 30):
        assert len(hl.read(path, start, start + 0.5)) == pytest.approx(8000, abs=1)
    assert sum(decoded) == FRAMES
    ffmpeg(sound, "-y -af volume=0", path)
    assert not hl.read(path, 1, 2).samples.any()


@pytest.mark.parametrize(
    ("name", "options"),
    [("x.webm", "-f webm"), ("x.mka", "-c:a pcm_mulaw -f matroska"), ("x.flac", "-f flac")],
)
def test_a_hole_is_not_closed_up(tmp_path, sound, name, options):
    content = ffmpeg(sound, options)
    middle, hole = len(content) // 2, len(content) // 10
    (tmp_path / name).write_bytes(content[:middle] + bytes(hole) + content[middle + hole :])
    with pytest.raises(hl.HandsetlabError, match="damaged"):
        hl.read(tmp_path / name)


@pytest.mark.parametrize("name", ["x.webm", "x.mka", "x.opus"])
def test_a_pause_in_which_nothing_was_sent_keeps_its_time(tmp_path, sound, name):
    ffmpeg(sound, "", whole := tmp_path / f"whole-{name}")
    ffmpeg(whole, r"-c copy -bsf:a noise=drop=between(pts*tb\,1\,3)", tmp_path / name)
    audio = hl.read(tmp_path / name)
    assert audio.duration_s == pytest.approx(FRAMES / RATE_HZ, abs=0.03)
    assert not audio.samples[int(1.2 * RATE_HZ) : int(2.9 * RATE_HZ)].any()
    assert_ends_in_the_tone(audio)


@pytest.mark.parametrize("suffix", ["m4a", "aiff", "au", "caf", "wma", "tta"])
def test_what_follows_a_stated_end_is_not_dropped(tmp_path, sound, suffix):
    ffmpeg(sound, "", first := tmp_path / f"first.{suffix}")
    ffmpeg(sound, "-t 2", second := tmp_path / f"second.{suffix}")
    assert hl.read(first).duration_s == pytest.approx(FRAMES / RATE_HZ, abs=0.1)
    first.write_bytes(first.read_bytes() + second.read_bytes())
    with pytest.raises(hl.HandsetlabError, match="joined end to end"):
        hl.read(first)


@pytest.mark.parametrize("frames", [4410, 44_100, 50_001])
def test_vorbis_in_one_page_is_whole(tmp_path, frames):
    hl.write(tmp_path / "x.wav", hl.Audio(0.1 * np.sin(np.arange(frames) / 16), 44_100))
    ffmpeg(tmp_path / "x.wav", b"-metadata title=caf\xe9", tmp_path / "x.ogg")
    assert len(hl.read(tmp_path / "x.ogg")) == frames


@needs("sox")
@pytest.mark.parametrize("frames", [320 * 50, 320 * 51])
def test_gsm_in_wav_is_what_sox_makes_of_it(tmp_path, sound, frames):
    gsm, plain = tmp_path / "voicemail.WAV", tmp_path / "plain.wav"
    trim = ["rate", "8000", "trim", "0", f"{frames}s"]
    subprocess.run(["sox", sound, "-e", "gsm", gsm, *trim], check=True)
    subprocess.run(["sox", gsm, "-e", "signed", "-b", "16", plain], check=True)
    np.testing.assert_array_equal(hl.read(gsm).samples, hl.read(plain).samples[:frames])


def test_an_ogg_page_that_has_changed_is_named(tmp_path, sound):
    content = bytearray(ffmpeg(sound, "-f opus"))
    content[content.rindex(b"OggS", 0, len(content) // 2) + 500] ^= 1
    (tmp_path / "x.opus").write_bytes(content)
    with pytest.raises(hl.HandsetlabError, match=r"damaged.*checksum"):
        hl.read(tmp_path / "x.opus")


@pytest.mark.parametrize("suffix", ["m4a", "ogg"])
def test_a_long_file_is_opened_once_for_all_its_segments(tmp_path, sound, monkeypatch, suffix):
    ffmpeg(sound, "", path := tmp_path / f"x.{suffix}")
    opened, reader = [], ffmpeg_module.reader
    monkeypatch.setattr(files, "_QUICK_TO_OPEN_BYTES", 0)
    monkeypatch.setattr(
        ffmpeg_module, "reader", lambda *given, **more: opened.append(1) or reader(*given, **more)
    )
    assert [len(hl.read(path, start, start + 1)) for start in (3, 1, 2)] == [RATE_HZ] * 3
    assert len(opened) == 1
    ffmpeg(sound, "-y -ar 8000", path)
    assert len(hl.read(path, 1, 2)) == 8000


@pytest.mark.parametrize(
    ("suffix", "codec"),
    [
        ("wav", "G721_32"),
        ("wav", "NMS_ADPCM_24"),
        ("au", "G723_40"),
        ("aiff", "GSM610"),
        ("caf", "ALAC_24"),
    ],
)
def test_old_codecs_are_not_taken_for_others(tmp_path, sound, suffix, codec):
    soundfile.write(path := tmp_path / f"x.{suffix}", hl.read(sound).samples, RATE_HZ, codec)
    audio = hl.read(path)
    assert len(audio) == FRAMES
    assert_ends_in_the_tone(audio)
    np.testing.assert_array_equal(hl.read(path, 2, 3).samples, audio.samples[32_000:48_000])


def test_a_length_that_falls_short_is_not_trusted(tmp_path, sound):
    ffmpeg(sound, "-c:a g722", path := tmp_path / "x.wav")
    head, data, rest = path.read_bytes().partition(b"data")
    path.write_bytes(head + data + (4096).to_bytes(4, "little") + rest[4:])
    assert len(hl.read(path)) == FRAMES
    for suffix, place in [("flac", 22), ("au", 8)]:
        ffmpeg(sound, "", path := tmp_path / f"x.{suffix}")
        content = path.read_bytes()
        path.write_bytes(content[:place] + (4096).to_bytes(4, "big") + content[place + 4 :])
        with pytest.raises(hl.HandsetlabError, match="goes on past the length"):
            hl.read(path)


@pytest.mark.parametrize("options", ["", "-ac 2 -sample_fmt s32", "-ac 6 -compression_level 12"])
def test_flac_is_exact_and_any_damage_to_a_frame_is_found(tmp_path, sound, options):
    ffmpeg(sound, options, path := tmp_path / "x.flac")
    ffmpeg(path, "-c:a pcm_f32le", plain := tmp_path / "x.wav")
    np.testing.assert_array_equal(hl.read(path).samples, hl.read(plain).samples)
    whole = path.read_bytes()
    for place in np.random.default_rng(0).integers(len(whole) // 2, len(whole), 8):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 4]) + whole[place + 1 :])
        with pytest.raises(hl.HandsetlabError, match="damaged"):
            hl.read(path)
    hl.write(other := tmp_path / "y.flac", hl.Audio(np.zeros((800, 3)), 8000))
    path.write_bytes(whole + other.read_bytes())
    with pytest.raises(hl.HandsetlabError, match="joined end to end"):
        hl.read(path)


def test_whole_files_that_cannot_be_decoded_are_unsupported(tmp_path, sound):
    plain = sound.read_bytes()
    for name, content in [
        ("codec.wav", plain[:20] + b"\x34\x12" + plain[22:]),
        ("x.silk", b"#!SILK_V3" + plain[44:]),
        ("x.sph", b"NIST_1A\n   1024\nsample_coding -s20 pcm,embedded-wavpack\nend_head\n"),
    ]:
        (tmp_path / name).write_bytes(content.ljust(2048))
        with pytest.raises(hl.HandsetlabError, match=f"{name}: unsupported"):
            hl.read(tmp_path / name)


@needs("sox")
def test_amr_is_what_sox_makes_of_it(tmp_path, sound):
    subprocess.run(["sox", sound, "-r", "8000", "-t", "amr-nb", tmp_path / "x.amr"], check=True)
    subprocess.run(["sox", "-t", "amr-nb", tmp_path / "x.amr", tmp_path / "x.wav"], check=True)
    ours, theirs = hl.read(tmp_path / "x.amr"), hl.read(tmp_path / "x.wav")
    assert (len(ours), ours.rate_hz) == (len(theirs), 8000)
    assert np.corrcoef(ours.samples[:4000], theirs.samples[:4000])[0, 1] > 0.9


def test_no_sound_in_a_corpus_is_copied_clean(tmp_path, sound):
    (corpus := tmp_path / "corpus").mkdir()
    forms = {"sln16": "-f s16le", "mulaw": "-ar 8000 -f mulaw", "pcm": "-f s16le"}
    forms |= dict.fromkeys(("g722", "mkv", "mov", "webm", "ts"), "")
    for suffix, options in forms.items():
        ffmpeg(sound, options, corpus / f"{suffix}.{suffix}")
    (corpus / "script.ts").write_text("Greeter.greet();\n")
    done = hl.degrade_corpus(corpus, tmp_path / "out", "landline", jobs=1)
    assert len(done.failures) == 1 and "pcm.pcm: it has no header" in done.failures[0]
    made = sorted((tmp_path / "out").glob("*.wav"))
    assert [path.name.split(".")[0] for path in made] == sorted(set(forms) - {"pcm"})
    assert all(hl.read(path).duration_s == pytest.approx(6, abs=0.15) for path in made)
    others = {path.name for path in (tmp_path / "out").glob("[!.]*")} - {p.name for p in made}
    assert others == {"degrade.jsonl", "script.ts"}
