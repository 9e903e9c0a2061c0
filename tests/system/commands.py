"""One use of each command that needs no Ray, for the `folder` fixture."""

READING = {
    "check": "check Δ.yaml --data Δ.csv",
    "evaluate": "evaluate Δrun --data Δ.csv",
}
WRITING = {
    "init": "init Δ.csv --action Ω --out new/Δ.yaml",
    "train": "train Δ.yaml --data Δ.csv --config tiny.yaml --out new/Δ",
    "refit": "train Δ.yaml --data Δ.csv --from Δrun --out new/Δ",
    "distill": "distill Δrun --rows 1000 --set cloning.steps=2 --out new/Δ",
    "optimize": "optimize Δrun --reward Δ.py --config policy.yaml",
    "judge": "optimize Δrun --reward Δ.py --config policy.yaml --controller own.py",
    "simulate": "simulate Δrun --data Δ.csv --steps 5 --out new/Δ",
    "export": "export Δrun --out new/Δ.onnx",
    "report": "report Δrun --data Δ.csv",
    "monitor": "monitor Δrun --data Δ.csv --policy",
    "compare": "compare Δrun --follow --out new/Δ",
}
COMMANDS = READING | WRITING
