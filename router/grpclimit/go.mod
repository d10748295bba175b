module github.com/ratelimit/ratelimit/router/grpclimit

go 1.26.0

require (
	github.com/ratelimit/ratelimit v0.0.0-20261230103027-a7ea6481f1f5
	github.com/stretchr/testify v1.12.1
	google.golang.org/genproto/googleapis/rpc v0.0.0-20250603155806-513f23925822
	google.golang.org/grpc v1.63.2
	google.golang.org/protobuf v1.36.6
)

require (
	go.yaml.in/yaml/v3 v3.0.5 // indirect
	golang.org/x/net v0.21.0 // indirect
	golang.org/x/sys v0.50.0 // indirect
	golang.org/x/text v0.14.0 // indirect
)

replace github.com/ratelimit/ratelimit => ../../
