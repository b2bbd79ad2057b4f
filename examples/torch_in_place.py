"""Applies an OpenCL C kernel to a torch tensor on the GPU, in place.

Nothing is copied, and the host waits only for the final comparison. The kernel takes turns with torch's
work, here on a stream of torch's own.

    python examples/torch_in_place.py
"""

import torch

import xbackend as xb

SOURCE = """
kernel void normalise_rows(global float4 *rows, float least) {
    size_t i = get_global_id(0);
    rows[i] /= fmax(length(rows[i]), least);
}"""


def main() -> None:
    with xb.open("cuda") as ctx, torch.cuda.stream(torch.cuda.Stream()):
        normalise_rows = ctx.program(SOURCE)["normalise_rows"]
        points = torch.randn(1_000_000, 4, device="cuda")
        expected = 2 * torch.nn.functional.normalize(points + 1, eps=1e-6)

        rows = ctx.from_dlpack(points, copy=False)
        points += 1
        normalise_rows(rows, 1e-6, global_size=len(points))
        points *= 2

        torch.testing.assert_close(points, expected)
        print(f"normalised {len(points):,} rows of a tensor in place on {ctx.device.name}")


if __name__ == "__main__":
    main()
