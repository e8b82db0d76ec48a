"""Cut a Llama checkpoint down to its first layers and tokens, to carry real weights to another machine."""

import json
from pathlib import Path

from common import new_parser
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file


def main() -> None:
    """Write config.json and model.safetensors into a new folder."""
    parser = new_parser(__doc__)
    parser.add_argument("model", help="a Hugging Face name whose weights are one file")
    parser.add_argument("folder", type=Path, help="a folder that does not exist yet")
    parser.add_argument("--layers", type=int, default=3)
    parser.add_argument("--vocab", type=int, default=4096)
    args = parser.parse_args()

    config = json.loads(Path(hf_hub_download(args.model, "config.json")).read_bytes())
    config.update(num_hidden_layers=args.layers, vocab_size=args.vocab)
    kept = {}
    for name, tensor in load_file(hf_hub_download(args.model, "model.safetensors")).items():
        if name in ("model.embed_tokens.weight", "lm_head.weight"):
            kept[name] = tensor[: args.vocab].clone()
        elif not name.startswith("model.layers.") or int(name.split(".")[2]) < args.layers:
            kept[name] = tensor

    args.folder.mkdir(parents=True)
    save_file(kept, args.folder / "model.safetensors")
    (args.folder / "config.json").write_text(json.dumps(config, indent=1) + "\n")


if __name__ == "__main__":
    main()
