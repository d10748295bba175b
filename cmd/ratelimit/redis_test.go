package main

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ratelimit/ratelimit"
	"github.com/ratelimit/ratelimit/internal/redistest"
	"github.com/ratelimit/ratelimit/policyfile"
	"github.com/ratelimit/ratelimit/store/redisstore"
)

func TestThroughTwemproxy(t *testing.T) {
	url := "redis://" + redistest.StartTwemproxy(t, redistest.Start(t), redistest.Start(t), redistest.Start(t))
	assert.Contains(t, command(t, 3, url, "overrides"), "-sharding-proxy")

	path := writePolicy(t, `routes: {login: [{rate: 7/h}, {rate: 9/h, by: ip}]}`)
	policy, err := policyfile.Load(path)
	require.NoError(t, err)
	client, err := open(url, "proxy", tlsFlags{})
	require.NoError(t, err)
	counts := redisstore.New(redistest.Closing(t, client), &redisstore.Options{ShardingProxy: true})
	service, err := ratelimit.New(counts, policy, &ratelimit.Options{Timeout: 10 * time.Second})
	require.NoError(t, err)
	for _, user := range []string{"ann", "bob", "cy", "dee", "eve"} {
		call := ratelimit.Call{Route: "login", User: user, IP: "192.0.2.1"}
		_, err := service.Allow(t.Context(), call)
		require.NoError(t, err)
		command(t, 0, url, "reset", "-sharding-proxy", "-policy", path, "-user", user, "-ip", call.IP)
		d, err := service.Peek(t.Context(), call)
		require.NoError(t, err)
		assert.Zero(t, d.Quotas[0].Used+d.Quotas[1].Used, user)
	}
	command(t, 0, url, "block", "-sharding-proxy", "-user", "eve", "-for", "1h")
	assert.Contains(t, command(t, 0, url, "overrides", "-sharding-proxy"), "eve")
}

func TestTLS(t *testing.T) {
	server, addr, _ := redistest.StartTLS(t)
	pem := server.Client().ConfigGet(t.Context(), "tls-cert-file").Val()["tls-cert-file"]
	require.FileExists(t, pem)
	server.Do("config", "set", "tls-ca-cert-file", pem)
	server.Do("config", "set", "tls-auth-clients", "yes")
	url := "rediss://" + addr + "?max_retries=-1"
	command(t, 0, url, "overrides", "-tls-ca", pem, "-tls-cert", pem)
	command(t, 3, url, "overrides", "-tls-ca", pem)
	assert.Contains(t, command(t, 3, url, "overrides", "-tls-ca", pem, "-tls-cert", pem, "-tls-server-name", "other.test"), "other.test")
	assert.Contains(t, command(t, 2, url, "overrides", "-tls-ca", os.DevNull), "no PEM certificate")
}

func TestSentinelAndMasterHaveUsersOfTheirOwn(t *testing.T) {
	master, sentinel := redistest.Start(t), redistest.Start(t, "--sentinel")
	sentinel.Do("sentinel", "monitor", "main", "127.0.0.1", master.Port, 1)
	master.Do("acl", "setuser", "app", "on", ">master-secret", "~*", "+@all")
	sentinel.Do("acl", "setuser", "watcher", "on", ">sentinel-secret", "&*", "+@all")
	master.Do("acl", "setuser", "default", "off")
	sentinel.Do("acl", "setuser", "default", "off")

	url := "redis://watcher:sentinel-secret@" + sentinel.Addr + "?master_name=main&username=app&password=master-secret&max_retries=-1"
	command(t, 0, url, "block", "-user", "ann", "-for", "1h")
	assert.Contains(t, command(t, 0, url, "overrides"), "user=ann blocked")
	for _, user := range []string{"watcher", "app"} {
		out := command(t, 3, strings.Replace(url, user, "nobody", 1), "overrides")
		assert.Contains(t, out, "WRONGPASS")
		assert.NotContains(t, out, "secret")
	}
}
