package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// timeout bounds each call to Redis. It is generous, since on-call may be far away.
const timeout = 5 * time.Second

// errBadURL says no more, since go-redis's errors repeat parts of the URL.
var errBadURL = failure{exitUsage, errors.New("the Redis address is not a valid URL like redis://HOST:6379; " +
	"percent-encode any of / ? # @ % in a password")}

// connection is a client, with the secrets to keep out of its errors.
type connection struct {
	redis.UniversalClient
	secrets []string
}

func connect(ctx context.Context, address string, certs tlsFlags, shardingProxy bool) (*connection, error) {
	address = strings.TrimSpace(address)
	if address == "" {
		return nil, usageError("no Redis address: give -redis or set REDIS_URL")
	}
	if !strings.Contains(address, "://") {
		address = "redis://" + address
	}
	u, err := url.Parse(address)
	// An unescaped password can leave its start in the host and the rest after it.
	if err != nil || u.Hostname() == "" && u.Scheme != "unix" || u.Fragment != "" || strings.Contains(u.Path+u.RawQuery, "@") {
		return nil, errBadURL
	}
	password, _ := u.User.Password()
	c := &connection{secrets: []string{password, u.Query().Get("password")}}

	mode := "standalone"
	switch {
	case shardingProxy:
		mode = "proxy"
	case u.Query().Has("master_name"):
		mode = "sentinel"
	case u.Query().Has("addr"):
		mode = "cluster"
	}
	c.UniversalClient, err = open(address, mode, certs)
	if err != nil {
		return nil, err
	}
	if shardingProxy {
		return c, nil
	}
	found, err := c.serverMode(ctx)
	switch {
	case errors.Is(err, io.EOF):
		err = c.failed(errors.New("cannot use Redis: it hung up (EOF); does it need rediss://, or -sharding-proxy?"))
	case err != nil:
		err = c.failed(fmt.Errorf("cannot use Redis: %w", err))
	case found == "sentinel":
		err = usageError("that address is a Sentinel's: add ?master_name=NAME")
	case found == "cluster" && mode == "standalone":
		// One node of a cluster would know only some of the counts.
		_ = c.Close()
		c.UniversalClient, err = open(address, found, certs)
		if err != nil {
			return nil, err
		}
	}
	if err != nil {
		_ = c.Close()
		return nil, err
	}
	return c, nil
}

func open(address, mode string, certs tlsFlags) (redis.UniversalClient, error) {
	switch mode {
	case "sentinel":
		opts, err := redis.ParseFailoverURL(address)
		if err != nil {
			return nil, errBadURL
		}
		if err := certs.apply(opts.TLSConfig); err != nil {
			return nil, err
		}
		opts.ContextTimeoutEnabled = true
		return redis.NewFailoverClient(opts), nil
	case "cluster":
		opts, err := redis.ParseClusterURL(address)
		if err != nil {
			return nil, errBadURL
		}
		if err := certs.apply(opts.TLSConfig); err != nil {
			return nil, err
		}
		opts.ContextTimeoutEnabled = true
		return redis.NewClusterClient(opts), nil
	}
	opts, err := redis.ParseURL(address)
	if err != nil {
		return nil, errBadURL
	}
	if err := certs.apply(opts.TLSConfig); err != nil {
		return nil, err
	}
	opts.ContextTimeoutEnabled = true
	if mode != "proxy" {
		return redis.NewClient(opts), nil
	}
	opts.Protocol = 2
	opts.DisableIdentity = true
	client := redis.NewClient(opts)
	client.AddHook(noHello{})
	return client, nil
}

// noHello keeps go-redis from opening a connection with HELLO, on which twemproxy hangs up.
type noHello struct{}

func (noHello) DialHook(next redis.DialHook) redis.DialHook { return next }

func (noHello) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (noHello) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if cmd.Name() == "hello" {
			return redis.Nil // go-redis takes any error reply to mean an older server
		}
		return next(ctx, cmd)
	}
}

// serverMode asks with HELLO, which needs no ACL right.
func (c *connection) serverMode(ctx context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	protocol := 3
	if client, ok := c.UniversalClient.(*redis.Client); ok {
		protocol = client.Options().Protocol
	}
	hello := redis.NewMapStringInterfaceCmd(ctx, "hello", protocol)
	err := c.Process(ctx, hello)
	if redis.HasErrorPrefix(err, "unknown command") { // a proxy, and so a single endpoint
		return "", nil
	}
	mode, _ := hello.Val()["mode"].(string)
	return mode, err
}

// failed makes an error from Redis safe to print.
func (c *connection) failed(err error) error {
	text := err.Error()
	for _, secret := range c.secrets {
		if secret != "" {
			text = strings.ReplaceAll(text, secret, "***")
		}
	}
	return failure{exitRedis, errors.New(text)}
}

// tlsFlags is what an address cannot say about TLS.
type tlsFlags struct{ ca, cert, key, serverName string }

func (f *tlsFlags) define(flags *flag.FlagSet) {
	flags.StringVar(&f.ca, "tls-ca", "", "trust the certificates in this PEM `file`, in place of the system's")
	flags.StringVar(&f.cert, "tls-cert", "", "the client's certificate, as a PEM `file`")
	flags.StringVar(&f.key, "tls-key", "", "the client's private key, if it is in a `file` of its own")
	flags.StringVar(&f.serverName, "tls-server-name", "", "the `name` in the server's certificate, if it is not the URL's host")
}

// apply adds the flags to the configuration that the URL gave, which is nil without TLS.
func (f *tlsFlags) apply(config *tls.Config) error {
	switch {
	case *f == tlsFlags{}:
		return nil
	case config == nil:
		return usageError("the -tls flags need an address that starts with rediss://")
	case f.cert == "" && f.key != "":
		return usageError("-tls-key needs -tls-cert")
	}
	config.ServerName = cmp.Or(f.serverName, config.ServerName)
	if f.ca != "" {
		pem, err := os.ReadFile(f.ca)
		if err != nil {
			return usageError("-tls-ca: %v", err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(pem) {
			return usageError("-tls-ca: the file holds no PEM certificate")
		}
	}
	if f.cert != "" {
		pair, err := tls.LoadX509KeyPair(f.cert, cmp.Or(f.key, f.cert))
		if err != nil {
			return usageError("-tls-cert and -tls-key: %v", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return nil
}
