"""Small corpora of several handsets, made from the synthetic voices."""

from handsetlab.audio.files import write
from handsetlab.corpus.layouts import open_corpus
from handsetlab.degrade.chain_file import load_chain


def write_tree(root, voices, handsets, pattern="{handset}/{speaker}/{sentence}.wav", speakers=6):
    """`handsets` maps each folder's name to a chain. Returns the paths by the pattern's parts."""
    paths = {}
    for handset, preset in handsets.items():
        chain = load_chain(preset)
        for speaker, own in list(open_corpus(voices).speakers.items())[:speakers]:
            for each in own:
                path = root / pattern.format(
                    handset=handset, speaker=speaker, sentence=each.sentence
                )
                write(path, chain(each.read(), key=f"{handset}/{each.key}"))
                paths[handset, speaker, each.sentence] = path
    return paths
