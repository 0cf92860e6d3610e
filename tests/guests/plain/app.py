"""The same plain component, for componentize-py alone."""

from pathlib import Path

from componentize_py_types import Err
from wit_world import exports
from wit_world.exports.orders import Receipt


class WitWorld:
    def append_note(self, path, text):
        try:
            whole = Path(path).read_text() + (text or "")
            if text is not None:
                Path(path).write_text(whole)
        except OSError as error:
            raise Err(str(error)) from None
        return whole

    def status(self):
        pass


class Orders(exports.Orders):
    def place_order(self, items, extras, payment, slot):
        if not items:
            raise Err("The order is empty.")
        total = sum(item.unit_price * item.count for item in items)
        return Receipt(total, items, extras, payment, slot)

    def status(self):
        return "open"

    def count(self, basket):
        return 0
