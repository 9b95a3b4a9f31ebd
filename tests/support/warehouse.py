"""Tools with undos, which keep what reached them."""

from triga import Context, ToolError, tool


class Warehouse:
    def __init__(self):
        self.log = []
        self.stuck = set()
        """The SKUs that cannot be released."""

    def reserve(self, **options):
        def release(ctx, call):
            if call.args["sku"] in self.stuck:
                raise ToolError(f"{call.args['sku']} is stuck.")
            self.log.append(f"release {call.result}")

        @tool(undo=release, **options)
        def reserve(ctx: Context, sku: str) -> str:
            self.log.append(f"reserve {sku}")
            return f"hold-{sku}"

        return reserve


def steps(run):
    """The names of the run's calls, in the order of their results."""
    return [event.data["tool"] for event in run.events() if event.type == "tool.finished"]
