package redistest

import (
	"context"
	"io"
	"net"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
)

// miniBuffer is the most bytes in a pipeline to a miniredis.
const miniBuffer = 256 << 10

// Mini returns a miniredis and a client that reaches it without a socket, so
// that both follow the fake clock of testing/synctest.
func Mini(t TB) (*miniredis.Miniredis, *redis.Client) {
	m := miniredis.NewMiniRedis()
	m.ClockTTL(true)
	t.Cleanup(m.Close)
	return m, Closing(t, redis.NewClient(&redis.Options{
		Addr:            "127.0.0.1:0", // never dialed; go-redis would look the default up in DNS
		Dialer:          func(context.Context, string, string) (net.Conn, error) { return dialMini(m) },
		WriteBufferSize: miniBuffer,
		// Their ticker would fire for every fake minute.
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
	}))
}

// dialMini connects through a relay that takes in a whole pipeline. Over a bare pipe, miniredis
// would wait to write its first reply while the client waits to write its second command.
func dialMini(m *miniredis.Miniredis) (net.Conn, error) {
	server, err := m.Dial()
	if err != nil {
		return nil, err
	}
	client, relay := net.Pipe()
	forward := func(to, from net.Conn) {
		_, _ = io.CopyBuffer(to, from, make([]byte, miniBuffer)) // ends when either side closes
		_ = to.Close()
	}
	go forward(server, relay)
	go forward(relay, server)
	return client, nil
}
