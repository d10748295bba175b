package replay

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const benchPolicy = `
all_routes: 1000/hour
default: 100/min
routes:
  GET /api/items/{id}: [5/s, 60/min]
`

const agent = "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/120.0.0.0 Safari/537.36"

// BenchmarkReplay runs the whole command on 20,000 callers, with three quotas on each
// request. The target is 50,000 lines a second.
func BenchmarkReplay(b *testing.B) {
	const count = 300_000
	for _, format := range []struct{ name, layout, line string }{
		{"combined", "02/Jan/2006:15:04:05 -0700", `%[2]s - - [%[1]s] "GET /api/items/%[3]d?x=1 HTTP/1.1" 200 512 "https://example.com/" "` + agent + `"`},
		{"caddy", "", `{"level":"info","ts":%[1]s,"logger":"http.log.access.log0","msg":"handled request","request":{"remote_ip":"%[2]s",` +
			`"remote_port":"46078","client_ip":"%[2]s","proto":"HTTP/2.0","method":"GET","host":"example.com","uri":"/api/items/%[3]d?x=1",` +
			`"headers":{"Accept-Encoding":["gzip"],"Accept":["*/*"],"User-Agent":["` + agent + `"]},"tls":{"resumed":false,"version":772}},` +
			`"bytes_read":0,"user_id":"","duration":0.00029,"size":512,"status":200,"resp_headers":{"Server":["Caddy"],"Content-Type":["text/plain"]}}`},
		{"traefik", time.RFC3339Nano, `{"ClientAddr":"%[2]s:37090","ClientHost":"%[2]s","ClientPort":"37090","ClientUsername":"-",` +
			`"DownstreamContentSize":2,"DownstreamStatus":200,"Duration":2251064,"OriginContentSize":2,"OriginDuration":1563016,"OriginStatus":200,` +
			`"Overhead":688048,"RequestAddr":"example.com","RequestContentSize":0,"RequestCount":1,"RequestHost":"example.com","RequestMethod":"GET",` +
			`"RequestPath":"/api/items/%[3]d?x=1","RequestPort":"-","RequestProtocol":"HTTP/1.1","RequestScheme":"http","RetryAttempts":0,` +
			`"RouterName":"r@file","ServiceAddr":"10.1.0.1:80","ServiceName":"s@file","ServiceURL":"http://10.1.0.1:80","StartLocal":"%[1]s",` +
			`"StartUTC":"%[1]s","entryPointName":"web","level":"info","msg":"","time":"%[1]s"}`},
	} {
		b.Run(format.name, func(b *testing.B) {
			var log bytes.Buffer
			random := rand.New(rand.NewPCG(1, 2))
			for i := range count {
				at := noon.Add(time.Duration(2*i+random.IntN(2000)) * time.Millisecond)
				stamp := at.Format(format.layout)
				if format.layout == "" {
					stamp = fmt.Sprintf("%.6f", float64(at.UnixMilli())/1e3)
				}
				who := random.IntN(20_000)
				if i%10 == 0 { // A few callers flood.
					who %= 10
				}
				fmt.Fprintf(&log, format.line+"\n", stamp, fmt.Sprintf("10.0.%d.%d", who/256, who%256), i)
			}
			policy, path := writeFile(b, benchPolicy), writeFile(b, log.String())
			for b.Loop() {
				code, stdout, stderr := execute(b.Context(), nil, "-policy", policy, path)
				require.Zero(b, code, stderr)
				require.Contains(b, stdout, "Replayed 300,000 requests")
			}
			b.ReportMetric(float64(b.N)*count/b.Elapsed().Seconds(), "lines/s")
		})
	}
}
