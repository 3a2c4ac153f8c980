"""Trains the policy of the `agents` example, by gradients through the example's own physics.

Each agent has a home to stay near and a hunter to keep away from. The network has the size of
ML-Agents' 3DBall policy, so the benchmark uses it too.
"""

from pathlib import Path

import torch
from torch import Tensor, nn

MODEL = Path(__file__).resolve().parent.parent / "assets/agents/dodge.onnx"
# As in examples/agents.rs.
STEP, THRUST, DRAG, HUNTER_RADIUS = 1 / 30, 6.0, 2.0, 0.2
ITERATIONS, EPISODES, STEPS = 1200, 128, 45


def play(policy: nn.Module, episodes: int) -> tuple[Tensor, Tensor, Tensor]:
    """For each step of each episode: the distances from home and from the hunter, and the thrust.

    Home is the origin. The hunter passes near it, on a path that bends.
    """
    scatter = torch.rand(episodes, 1) ** 3
    position, velocity = torch.randn(2, episodes, 2) * scatter * 0.6
    hunter_velocity = nn.functional.normalize(torch.randn(episodes, 2)) * torch.rand(episodes, 1)
    miss = torch.randn(episodes, 2) * (0.15 + torch.rand(episodes, 1) ** 4)
    hunter, bend = miss - hunter_velocity * 0.8, torch.randn(episodes, 2) * 0.3
    from_home, from_hunter, thrusts = [], [], []
    for _ in range(STEPS):
        observation = torch.cat([-position, velocity, hunter - position, hunter_velocity], 1)
        thrust = policy(observation)
        velocity = velocity + (thrust * THRUST - velocity * DRAG) * STEP
        position = position + velocity * STEP
        hunter_velocity = hunter_velocity + bend * STEP
        hunter = hunter + hunter_velocity * STEP
        from_home.append(position.norm(dim=1))
        from_hunter.append((hunter - position).norm(dim=1))
        thrusts.append(thrust)
    return torch.stack(from_home), torch.stack(from_hunter), torch.stack(thrusts)


def report(name: str, policy: nn.Module) -> None:
    with torch.no_grad():
        from_home, from_hunter, _ = play(policy, 2048)
    # Some start inside the hunter, and need a moment to leave.
    caught = (from_hunter[STEPS // 3 :] < HUNTER_RADIUS).float().mean()
    print(f"{name}: {from_home.mean():.3f} from home, {caught:.1%} of the time in the hunter")


def main() -> None:
    torch.manual_seed(0)
    layers = [nn.Linear(8, 128), nn.SiLU(), nn.Linear(128, 128), nn.SiLU(), nn.Linear(128, 2)]
    policy = nn.Sequential(*layers, nn.Tanh())
    # Distances are tenths, and the first layer has to tell them apart.
    policy[0].weight.data *= 6
    report("untrained", policy)
    optimizer = torch.optim.Adam(policy.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, total_steps=ITERATIONS)
    for _ in range(ITERATIONS):
        from_home, from_hunter, thrust = play(policy, EPISODES)
        danger = (1.3 * HUNTER_RADIUS - from_hunter).relu()
        loss = from_home.mean() + 60 * danger.square().mean() + 0.02 * thrust.square().mean()
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(policy.parameters(), 1.0)
        optimizer.step()
        schedule.step()
    report("trained", policy)
    example = (torch.zeros(1, 8),)
    torch.onnx.export(
        policy, example, MODEL, input_names=["observation"], output_names=["thrust"], dynamo=False
    )


if __name__ == "__main__":
    main()
