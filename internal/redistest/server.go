// Package redistest starts Redis servers on loopback, for tests and benchmarks.
package redistest

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/redis/go-redis/v9"
)

// TB is the part of testing.TB used here, so that the benchmark can stand in for it.
type TB interface {
	Helper()
	Cleanup(func())
	TempDir() string
	Fatalf(format string, args ...any)
	Skipf(format string, args ...any)
}

// Binary finds the server that REDIS_SERVER names, by default redis-server.
// Without one the test is skipped or, in CI, fails.
func Binary(t TB) string {
	t.Helper()
	path, err := exec.LookPath(cmp.Or(os.Getenv("REDIS_SERVER"), "redis-server"))
	if err != nil && (os.Getenv("CI") != "" || os.Getenv("REDIS_SERVER") != "") {
		t.Fatalf("a real server is required: %v", err)
	} else if err != nil {
		t.Skipf("needs a real server: %v", err)
	}
	return path
}

// FreeAddr returns a loopback address on which nothing listens.
func FreeAddr(t TB) string {
	t.Helper()
	return reserve(t, listen(t))
}

// reserve closes a listener, and returns its address. It leaves a connection there in TIME_WAIT,
// so that the system gives the port to no other test while a server is starting on it.
func reserve(t TB, l net.Listener) string {
	t.Helper()
	defer l.Close()
	client, err := new(net.Dialer).DialContext(context.Background(), "tcp", l.Addr().String())
	check(t, err)
	defer client.Close()
	server, err := l.Accept()
	check(t, err)
	check(t, server.Close())
	return l.Addr().String()
}

func listen(t TB) net.Listener {
	t.Helper()
	l, err := new(net.ListenConfig).Listen(context.Background(), "tcp", "127.0.0.1:0")
	check(t, err)
	return l
}

func check(t TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("redistest: %v", err)
	}
}

// Await polls until done returns nil.
func Await(t TB, done func() error) {
	t.Helper()
	deadline := time.Now().Add(30 * time.Second)
	for err := done(); err != nil; err = done() {
		if time.Now().After(deadline) {
			t.Fatalf("redistest: gave up waiting: %v", err)
		}
		time.Sleep(10 * time.Millisecond)
	}
}

// Server is a Redis process that ends with the test.
type Server struct {
	Addr, Port string
	Admin      *redis.Client // for the test's own commands

	t    TB
	dir  string
	args []string
	cmd  *exec.Cmd
}

// Start runs a server with extra configuration arguments.
func Start(t TB, args ...string) *Server {
	t.Helper()
	s := Prepare(t, args...)
	s.Start()
	return s
}

// Prepare picks a server's address, and leaves starting it to the caller.
func Prepare(t TB, args ...string) *Server {
	t.Helper()
	Binary(t)
	s := &Server{Addr: FreeAddr(t), t: t, dir: t.TempDir(), args: args}
	_, s.Port, _ = net.SplitHostPort(s.Addr)
	s.Admin = s.Client()
	t.Cleanup(s.Kill)
	return s
}

// NewClient returns a client on go-redis's defaults, for the caller to close.
func (s *Server) NewClient() *redis.Client { return redis.NewClient(&redis.Options{Addr: s.Addr}) }

// Client returns a new client that is closed with the server.
func (s *Server) Client() *redis.Client { return Closing(s.t, s.NewClient()) }

// Closing closes the client when the test ends.
func Closing[C redis.UniversalClient](t TB, client C) C {
	t.Cleanup(func() { _ = client.Close() })
	return client
}

// Start runs the process, for the first time or again, and waits until it listens.
func (s *Server) Start() {
	s.t.Helper()
	// A sentinel needs a file to keep its state in.
	config := filepath.Join(s.dir, "redis.conf")
	text := fmt.Sprintf("bind 127.0.0.1\nport %s\ndir %q\nlogfile redis.log\n", s.Port, s.dir)
	check(s.t, os.WriteFile(config, []byte(text), 0o600))
	args := append([]string{config}, s.args...)
	if len(s.args) == 0 || s.args[0] != "--sentinel" {
		args = append(args, "--save", "", "--repl-diskless-sync-delay", "0")
	}
	s.cmd = exec.CommandContext(context.Background(), Binary(s.t), args...)
	check(s.t, s.cmd.Start())
	awaitListener(s.t, s.Addr, filepath.Join(s.dir, "redis.log"))
}

// awaitListener waits until addr accepts connections, and shows the log file if it never does.
func awaitListener(t TB, addr, logFile string) {
	t.Helper()
	Await(t, func() error {
		conn, err := new(net.Dialer).DialContext(context.Background(), "tcp", addr)
		if err != nil {
			log, _ := os.ReadFile(logFile)
			return fmt.Errorf("%w\n%s", err, log)
		}
		return conn.Close()
	})
}

// Kill ends the process without warning.
func (s *Server) Kill() {
	if s.cmd != nil && s.cmd.Process != nil {
		_ = s.cmd.Process.Kill()
		_ = s.cmd.Wait() // reports the kill
		s.cmd = nil
	}
}

// Restart stops the server in good order, and waits until it serves the same data again.
func (s *Server) Restart() {
	s.t.Helper()
	// SHUTDOWN has no reply, which go-redis would take as a reason to send it again.
	once := redis.NewClient(&redis.Options{Addr: s.Addr, MaxRetries: -1})
	defer once.Close()
	check(s.t, once.ShutdownSave(context.Background()).Err())
	check(s.t, s.cmd.Wait())
	s.Start()
	Await(s.t, func() error { return s.Admin.DBSize(context.Background()).Err() })
	check(s.t, os.Remove(filepath.Join(s.dir, "dump.rdb"))) // or a later start would go back to it
}

// RestartEmpty kills the server, and starts it again without its data.
func (s *Server) RestartEmpty() {
	s.t.Helper()
	s.Kill()
	for _, name := range []string{"dump.rdb", "appendonly.aof", "appendonlydir"} {
		check(s.t, os.RemoveAll(filepath.Join(s.dir, name)))
	}
	s.Start()
}

// Evict deletes the keys that match a pattern of KEYS in one step, and returns how many there were.
func (s *Server) Evict(pattern string) int {
	s.t.Helper()
	const evict = `local keys = redis.call('KEYS', ARGV[1]) for _, key in ipairs(keys) do redis.call('DEL', key) end return #keys`
	n, err := s.Admin.Eval(context.Background(), evict, nil, pattern).Int()
	check(s.t, err)
	return n
}

// Do runs a command that must succeed.
func (s *Server) Do(args ...any) {
	s.t.Helper()
	check(s.t, s.Admin.Do(context.Background(), args...).Err())
}

// Info returns one field of INFO, or "".
func (s *Server) Info(section, field string) string {
	s.t.Helper()
	info, err := s.Admin.InfoMap(context.Background(), section).Result()
	check(s.t, err)
	for _, fields := range info {
		if v, ok := fields[field]; ok {
			return v
		}
	}
	return ""
}

// ScriptCalls returns how many scripts the server has been asked to run.
func (s *Server) ScriptCalls() int {
	total := 0
	for _, command := range []string{"cmdstat_eval", "cmdstat_evalsha"} {
		var calls int
		_, _ = fmt.Sscanf(s.Info("commandstats", command), "calls=%d", &calls) // absent until the first call
		total += calls
	}
	return total
}

// Keys returns all of the server's keys.
func (s *Server) Keys() []string {
	s.t.Helper()
	keys, err := s.Admin.Keys(context.Background(), "*").Result()
	check(s.t, err)
	return keys
}

// KeyBytes returns MEMORY USAGE summed over all keys.
func (s *Server) KeyBytes() int64 {
	var total int64
	for _, key := range s.Keys() {
		total += s.Admin.MemoryUsage(context.Background(), key, 0).Val()
	}
	return total
}
