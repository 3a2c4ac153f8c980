"""Writes the tests' Stable-Baselines3 exports, with the actions that the library itself takes."""

import json
from pathlib import Path

import gymnasium
import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

FOLDER = Path(__file__).resolve().parent.parent / "tests/plugin/agents/data"
CASES = 8


class Deterministic(torch.nn.Module):  # type: ignore[misc, unused-ignore]
    """A policy as the library's guide exports it: actions, values and log-probabilities."""

    def __init__(self, policy: torch.nn.Module) -> None:
        super().__init__()
        self.policy = policy

    def forward(self, observation: torch.Tensor) -> object:
        return self.policy(observation, deterministic=True)


def export(game: str, name: str) -> None:
    # Two frames give the observation a second axis, which the export flattens by a constant shape.
    stacked = gymnasium.wrappers.FrameStackObservation(gymnasium.make(game), 2)
    environment = VecNormalize(DummyVecEnv([lambda: stacked]))
    model = PPO("MlpPolicy", environment, policy_kwargs={"net_arch": [16]}, seed=0).learn(2048)
    shape = stacked.observation_space.shape
    exported = torch.onnx.export(
        Deterministic(model.policy).eval(), (torch.zeros(1, *shape),), input_names=["input"]
    )
    # The exporter notes the Python stack of each node, with its paths.
    for node in exported.model.graph:
        node.metadata_props.clear()
    exported.save(FOLDER / f"{name}.onnx")

    observations = np.random.default_rng(0).normal(size=(CASES, *shape)).round(2)
    actions, _ = model.predict(environment.normalize_obs(observations), deterministic=True)
    reference = {
        "normalization": {
            "mean": environment.obs_rms.mean.ravel().tolist(),
            "variance": environment.obs_rms.var.ravel().tolist(),
        },
        "observations": observations.reshape(CASES, -1).tolist(),
        "actions": actions.ravel().tolist(),
    }
    (FOLDER / f"{name}.json").write_text(json.dumps(reference) + "\n")


if __name__ == "__main__":
    # The exporter cannot trace the checks of a distribution's arguments.
    torch.distributions.Distribution.set_default_validate_args(False)
    export("Pendulum-v1", "sb3_pendulum")
    export("CartPole-v1", "sb3_cartpole")
