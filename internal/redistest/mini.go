package redistest

import (
	"context"
	"net"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
)

// Mini returns a miniredis and a client that reaches it without a socket, so
// that both follow the fake clock of testing/synctest.
func Mini(t TB) (*miniredis.Miniredis, *redis.Client) {
	m := miniredis.NewMiniRedis()
	m.ClockTTL(true)
	t.Cleanup(m.Close)
	return m, Closing(t, redis.NewClient(&redis.Options{
		Addr:   "127.0.0.1:0", // never dialed; go-redis would look the default up in DNS
		Dialer: func(context.Context, string, string) (net.Conn, error) { return m.Dial() },
		// Their ticker would fire for every fake minute.
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
	}))
}
