package accesslog

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"sync"
)

// parser turns lines into requests. It is not safe for concurrent use.
type parser struct {
	format  *format // nil without Options.Format
	json    *jsonParser
	callers *callerFinder
	times   timeParser
}

func newParser(opts Options) (*parser, error) {
	if opts.Format == "" {
		return &parser{json: newJSONParser(opts.Fields), callers: newCallerFinder(forwardedFor, opts.Trusted)}, nil
	}
	if opts.Fields != (Fields{}) {
		return nil, errors.New("give either -format or the names of JSON fields, not both")
	}
	f, err := compileFormat(opts.Format)
	if err != nil {
		return nil, fmt.Errorf("-format %w", err)
	}
	return &parser{format: f, callers: newCallerFinder(cmp.Or(f.header, forwardedFor), opts.Trusted)}, nil
}

type parsed struct {
	request   Request
	err       error
	fromProxy bool // the caller is a trusted proxy
}

// parseAll shares lines among parsers, because JSON takes as long to read as to replay.
func parseAll(parsers []*parser, lines []line) []parsed {
	results := make([]parsed, len(lines))
	var wg sync.WaitGroup
	for first, p := range parsers {
		wg.Go(func() {
			for i := first; i < len(lines); i += len(parsers) {
				results[i].request, results[i].err = p.parse(lines[i])
				results[i].fromProxy = p.callers.trusts(results[i].request.Client)
			}
		})
	}
	wg.Wait()
	return results
}

// parse reads one line. With errIgnoredForward it returns the request too.
func (p *parser) parse(line line) (Request, error) {
	if err := checkText(line.text); err != nil {
		return Request{}, err
	}
	e, err := p.split(line.text)
	if err != nil && p.format != nil && line.wrapped != "" {
		// The format may describe the container runtime's wrapper too.
		e, err = p.split(line.wrapped)
	}
	if err != nil {
		return Request{}, err
	}
	r, err := e.request(&p.times)
	if err != nil {
		return Request{}, err
	}
	r.Client, err = p.callers.find(&e)
	return r.clone(), err
}

func (p *parser) split(text string) (entry, error) {
	switch {
	case p.format != nil:
		return p.format.split(text)
	case strings.HasPrefix(text, "{"):
		return p.json.split(text)
	case text == "[" || strings.HasPrefix(text, "[{"):
		return entry{}, errJSONArray
	}
	return splitCommon(text)
}
