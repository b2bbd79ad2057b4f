"""The cases on xbackend, with argument checks and ordering on."""

from workload import BLOCK, MEDIUM, RAMP, SMALL, SOURCE, Side, equal


class Ours(Side):
    def __init__(self, ctx):
        self.ctx, program = ctx, ctx.program(SOURCE)
        self.add, self.via, self.square = program["add"], program["via"], program["square"]
        super().__init__()
        self.visible = [ctx.zeros(MEDIUM, "u4", host_visible=True) for _ in range(2)]
        with ctx.queue.record() as self.graph:
            for k in range(100):
                self.add(self.small[k % 2], self.small[1 - k % 2], k, global_size=SMALL)

    def zeros(self, count):
        return self.ctx.zeros(count, "u4")

    def pinned(self, count):
        return self.ctx.empty_pinned(count, "u4")

    def write(self, buffer, array):
        self.ctx.queue.copy(buffer, array).wait()

    def read_into(self, array, buffer):
        self.ctx.queue.copy(array, buffer).wait()

    def launch(self, count):
        def work():
            add, (x, y) = self.add, self.small
            for k in range(count):
                event = add(x, y, k, global_size=SMALL)
                x, y = y, x
            event.wait()

        return work, self.chain(count)

    def launch_and_wait(self, count):
        def work():
            add, (x, y) = self.add, self.small
            for k in range(count):
                add(x, y, k, global_size=SMALL).wait()
                x, y = y, x

        return work, self.chain(count)

    def round_trip(self, count):
        source, result, check = self.round_trip_arrays(count)

        async def work():
            queue, add, (x, y) = self.ctx.queue, self.add, self.medium
            for k in range(count):
                queue.copy(x, source)
                add(x, y, k, global_size=MEDIUM)
                await queue.copy(result, y)

        return work, check

    def mapped_loop(self, count):
        seen = []

        async def work():
            queue, square, (x, y) = self.ctx.queue, self.square, self.visible
            for k in range(count):
                async with queue.map(x, "w") as array:
                    array[:] = RAMP
                    array[-1] = k
                square(x, y, global_size=MEDIUM)
                async with queue.map(y, "r") as array:
                    seen.append(array[-1])
                x, y = y, x

        return work, lambda: equal(seen, RAMP[:count] ** 2)

    def replay(self, count):
        def work():
            for _ in range(count):
                event = self.graph.launch()
            event.wait()

        return work, self.chain(100, count)

    def allocate(self, count):
        def work():
            ctx, via, x = self.ctx, self.via, self.small[0]
            for k in range(count):
                block = ctx.empty(BLOCK, "u4")
                event = via(x, block, k, global_size=SMALL)
                block.free()
            event.wait()

        return work, self.chain(count)
