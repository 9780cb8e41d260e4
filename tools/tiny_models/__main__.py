import argparse
import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
    from tiny_models import FAMILIES, POOLED, write_model

    parser = argparse.ArgumentParser(description="Writes a tiny model with seeded weights.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("family", nargs="?", default="default", choices=[*FAMILIES, *POOLED])
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    write_model(arguments.folder, arguments.family, arguments.seed)
