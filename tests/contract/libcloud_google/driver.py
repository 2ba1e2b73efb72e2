"""libcloud's Google driver, with the mock's address in place of Google's."""

from libcloud.compute.drivers.gce import GCEConnection, GCENodeDriver


class LoopbackDriver(GCENodeDriver):
    def __init__(self, mock_port, **arguments):
        class Loopback(GCEConnection):
            def __init__(self, *given, **named):
                super().__init__(*given, **named)
                self.host, self.port, self.secure = "127.0.0.1", mock_port, 0

        self.connectionCls = Loopback
        super().__init__(**arguments)
