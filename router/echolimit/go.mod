module github.com/ratelimit/ratelimit/router/echolimit

go 1.26.0

require (
	github.com/labstack/echo/v5 v5.3.1
	github.com/ratelimit/ratelimit v0.0.0-20261230103027-a7ea6481f1f5
	github.com/stretchr/testify v1.12.1
)

require (
	go.yaml.in/yaml/v3 v3.0.5 // indirect
	golang.org/x/time v0.15.0 // indirect
)

replace github.com/ratelimit/ratelimit => ../../
