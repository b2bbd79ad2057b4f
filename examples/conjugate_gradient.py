"""Solve Poisson's equation on a square by conjugate gradients, with the iterations as one graph.

The inner products are reductions, whose results stay on the device and go straight into the next kernel. The
host only replays the graph, and looks at the residual between replays.

Usage: python conjugate_gradient.py
"""

import numpy as np

import xbackend as xb

SIDE, ITERATIONS, TOLERANCE = 100, 20, 1e-5
PREAMBLE = """
// Row i of the five-point Laplacian, with zeros round the square, times v.
float row_times(global const float *v, int side, int i) {
    int x = i % side, y = i / side;
    return 4 * v[i] - (x > 0 ? v[i - 1] : 0) - (x < side - 1 ? v[i + 1] : 0)
                    - (y > 0 ? v[i - side] : 0) - (y < side - 1 ? v[i + side] : 0);
}
// The residual may reach zero in the middle of a replay.
float ratio(float above, float below) { return below > 0 ? above / below : 0; }
"""
# The parameters and the expression of each step. A reduction's map may write as it goes.
APPLY = "const float *p, float *q, int side", "p[i] * (q[i] = row_times(p, side, i))"
ADVANCE = (
    "float *x, float *r, const float *p, const float *q, const float *rr, const float *pq",
    "(x[i] += ratio(*rr, *pq) * p[i], r[i] -= ratio(*rr, *pq) * q[i], r[i] * r[i])",
)
TURN = "float *p, const float *r, const float *rr, const float *old", "p[i] = r[i] + ratio(*rr, *old) * p[i]"


class Solver:
    def __init__(self, ctx, b):
        square = ctx.reduction("const float *r", "r[i] * r[i]", "a + b", 0, "f4", name="square")
        apply = ctx.reduction(*APPLY, "a + b", 0, "f4", PREAMBLE, name="apply")
        advance = ctx.reduction(*ADVANCE, "a + b", 0, "f4", PREAMBLE, name="advance")
        turn = ctx.elementwise(*TURN, preamble=PREAMBLE)

        x, r, p, q = ctx.zeros(b.shape, "f4"), ctx.to_device(b), ctx.to_device(b), ctx.empty(b.shape, "f4")
        self.x, self.rr = x, square(r)
        with ctx.queue.record() as self.graph:
            rr = self.rr
            for _ in range(ITERATIONS):
                pq = apply(p, q, len(b))
                old, rr = rr, advance(x, r, p, q, rr, pq)
                turn(p, r, rr, old)
            ctx.queue.copy(self.rr, rr)

    def solve(self):
        """Return the solution, and the number of iterations."""
        goal = TOLERANCE**2 * self.rr.get()
        for replays in range(1, self.x.size):
            self.graph.launch()
            if self.rr.get() <= goal:
                return self.x.get(), replays * ITERATIONS
        raise ArithmeticError("the iteration does not converge")


def charges():
    return np.random.default_rng(0).standard_normal((SIDE, SIDE), "f4")


def solve_with_numpy(b):
    """Directly, in the eigenvectors of the second difference."""
    values, vectors = np.linalg.eigh(2 * np.eye(len(b)) - np.eye(len(b), k=1) - np.eye(len(b), k=-1))
    return vectors @ (vectors.T @ b @ vectors / np.add.outer(values, values)) @ vectors.T


def main():
    b = charges()
    with xb.open() as ctx:
        x, iterations = Solver(ctx, b).solve()
    exact = solve_with_numpy(b)
    np.testing.assert_allclose(x, exact, atol=1e-4 * abs(exact).max())
    print(f"{b.size} unknowns in {iterations} iterations on {ctx.device.selector} agree with numpy")


if __name__ == "__main__":
    main()
