from xbackend_conformance.authoring import Command, check, command, expect_equal


@check("driver.toys.status", "A new user event has the status of the form's name.", "Toys: 1", forms=[2, 3])
def status(rig, wanted):
    expect_equal(rig.user_event().status, wanted, "the status")


@command("wind_up")
class WindUp(Command):
    def enqueue(self, queue, after):
        return queue.marker(after)
