package redistest

import (
	"context"
	"fmt"
	"net"
	"strings"

	"github.com/redis/go-redis/v9"
)

const slots = 16384

// Cluster is a Redis Cluster whose masters share the slots evenly.
type Cluster struct {
	Masters []*Server
	t       TB
}

// StartCluster runs n masters with extra configuration arguments.
func StartCluster(t TB, n int, args ...string) *Cluster {
	t.Helper()
	c := &Cluster{t: t}
	for i := range n {
		s := c.startNode(args)
		add := []any{"cluster", "addslots"}
		for slot := i * slots / n; slot < (i+1)*slots/n; slot++ {
			add = append(add, slot)
		}
		s.Do(add...)
		s.Do("cluster", "set-config-epoch", i+1)
		c.Masters = append(c.Masters, s)
	}
	for _, s := range c.Masters {
		c.meet(s)
	}
	for _, s := range c.Masters {
		awaitText(s, "cluster_state:ok", "cluster", "info")
	}
	return c
}

// startNode finds a port whose bus port, 10,000 above, is free too.
func (c *Cluster) startNode(args []string) *Server {
	s := Prepare(c.t, append([]string{"--cluster-enabled", "yes", "--cluster-require-full-coverage", "no"}, args...)...)
	for {
		addr, err := net.ResolveTCPAddr("tcp", s.Addr)
		check(c.t, err)
		addr.Port += 10000
		if l, err := net.ListenTCP("tcp", addr); err == nil {
			reserve(c.t, l)
			s.Start()
			return s
		}
		s = Prepare(c.t, s.args...)
	}
}

func (c *Cluster) meet(s *Server) {
	for _, m := range c.Masters {
		s.Do("cluster", "meet", "127.0.0.1", m.Port)
	}
}

// AddReplica runs a replica of master, and waits until it could be promoted.
func (c *Cluster) AddReplica(master *Server, args ...string) *Server {
	s := c.startNode(args)
	c.meet(s)
	Await(c.t, func() error { return s.Admin.ClusterReplicate(context.Background(), master.ID()).Err() })
	awaitText(s, "master_link_status:up", "info", "replication")
	for _, m := range c.Masters {
		awaitText(m, "slave "+master.ID(), "cluster", "nodes")
	}
	return s
}

// Client returns a new cluster client on go-redis's defaults.
func (c *Cluster) Client() *redis.ClusterClient {
	var addrs []string
	for _, s := range c.Masters {
		addrs = append(addrs, s.Addr)
	}
	return Closing(c.t, redis.NewClusterClient(&redis.ClusterOptions{Addrs: addrs}))
}

// ID returns a cluster node's name.
func (s *Server) ID() string {
	id, err := s.Admin.ClusterMyID(context.Background()).Result()
	check(s.t, err)
	return id
}

// StartReplica runs a replica of master, and waits until it is in step.
func StartReplica(t TB, master *Server) *Server {
	s := Start(t, "--replicaof", "127.0.0.1", master.Port)
	awaitText(s, "master_link_status:up", "info", "replication")
	return s
}

// FailOver makes a master and its replica change roles without losing a write, and
// waits until they have.
func FailOver(master, replica *Server) {
	master.t.Helper()
	// A master learns a moment after its replica that the two are in step.
	Await(master.t, func() error {
		return master.Admin.Do(context.Background(), "failover", "to", "127.0.0.1", replica.Port).Err()
	})
	awaitText(replica, "role:master", "info", "replication")
	awaitText(master, "master_link_status:up", "info", "replication")
}

// StartSentinel runs one sentinel that watches master under the name "main",
// and waits until it knows the replica.
func StartSentinel(t TB, master, replica *Server) *Server {
	s := Start(t, "--sentinel")
	s.Do("sentinel", "monitor", "main", "127.0.0.1", master.Port, 1)
	s.Do("sentinel", "set", "main", "down-after-milliseconds", 500, "failover-timeout", 3000)
	awaitText(s, replica.Addr, "sentinel", "replicas", "main")
	return s
}

func awaitText(s *Server, want string, command ...any) {
	s.t.Helper()
	Await(s.t, func() error {
		reply, err := s.Admin.Do(context.Background(), command...).Result()
		if err == nil && !strings.Contains(fmt.Sprint(reply), want) {
			return fmt.Errorf("no %q in %v", want, reply)
		}
		return err
	})
}
