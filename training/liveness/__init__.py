"""The liveness networks: the two published MiniFASNets for colour, and a copy distilled for monochrome images.

The copy was trained on 6,000 crops: scenes of the Real-World Masked Face Dataset and COCO, FairFace portraits, and
prints and screens simulated from both. docs/model-card.md shows how to make the shards.

    MODELS=$MIEN_DATA/models/minifasnet
    python -m training.liveness.prepare work/shards $MODELS work/liveness.npz
    python -m training.liveness.train work/liveness.npz $MODELS work/liveness.pt
    python -m training.liveness.export $MODELS work/liveness.pt
"""
