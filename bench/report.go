package main

import (
	"fmt"
	"image/color"
	"slices"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
)

// result is a workload's rounds.
type result struct {
	workload
	samples map[*contender][]sample
}

// spread returns the lowest, median and highest of a figure over the rounds.
func (r result) spread(c *contender, figure func(sample) float64) (low, median, high float64) {
	var values []float64
	for _, s := range r.samples[c] {
		values = append(values, figure(s))
	}
	slices.Sort(values)
	return values[0], values[len(values)/2], values[len(values)-1]
}

func (r result) median(c *contender, figure func(sample) float64) float64 {
	_, median, _ := r.spread(c, figure)
	return median
}

func throughput(s sample) float64 { return s.perSecond }

// ratio is a contender's median throughput over the faster peer's.
func (r result) ratio(c *contender) float64 {
	var best float64
	for _, peer := range r.contenders {
		if peer.peer {
			best = max(best, r.median(peer, throughput))
		}
	}
	return r.median(c, throughput) / best
}

const tableHead = "| Work | Contender | Thousand requests/s (lowest–highest) | × faster peer | p99 ms | Redis CPU µs each | Script calls/s | Allocations |\n|-|-|-|-|-|-|-|-|"

func (r result) print() {
	title := r.title
	for _, c := range r.contenders {
		low, median, high := r.spread(c, throughput)
		ratio := fmt.Sprintf("%.2f", r.ratio(c))
		if c == ours && r.target > 0 {
			ratio = fmt.Sprintf("**%s** (target %g)", ratio, r.target)
		}
		fmt.Printf("| %s | %s | %.1f (%.1f–%.1f) | %s | %.2f | %.1f | %.0f | %.0f |\n",
			title, c.name, median/1000, low/1000, high/1000, ratio,
			r.median(c, func(s sample) float64 { return s.p99.Seconds() * 1e3 }),
			r.median(c, func(s sample) float64 { return s.redisCPU.Seconds() * 1e6 }),
			r.median(c, func(s sample) float64 { return s.callsPerSecond }),
			r.median(c, func(s sample) float64 { return s.allocs }))
		title = ""
	}
}

// drawChart shows our ratio on each workload that has a target.
func drawChart(path string, results []result) error {
	var (
		titles  []string
		ratios  plotter.Values
		labels  plotter.XYLabels
		highest float64
	)
	for _, r := range slices.Backward(results) {
		if ratio := r.ratio(ours); r.target > 0 {
			labels.XYs = append(labels.XYs, plotter.XY{X: max(ratio, 1), Y: float64(len(ratios))})
			labels.Labels = append(labels.Labels, fmt.Sprintf("%.2f× (target %g×)", ratio, r.target))
			titles, ratios, highest = append(titles, r.title), append(ratios, ratio), max(highest, ratio)
		}
	}
	bars, err := plotter.NewBarChart(ratios, vg.Points(18))
	if err != nil {
		return err
	}
	bars.Horizontal, bars.Color, bars.LineStyle.Width = true, color.RGBA{R: 0x2b, G: 0x6c, B: 0xb0, A: 0xff}, 0
	texts, err := plotter.NewLabels(labels)
	if err != nil {
		return err
	}
	texts.Offset.X = vg.Points(6)
	for i := range texts.TextStyle {
		texts.TextStyle[i].YAlign = draw.YCenter
	}
	par, err := plotter.NewLine(plotter.XYs{{X: 1, Y: -0.5}, {X: 1, Y: float64(len(ratios)) - 0.5}})
	if err != nil {
		return err
	}
	par.Dashes = []vg.Length{vg.Points(3)}

	p := plot.New()
	p.Title.Text = "Throughput of the whole middleware"
	p.X.Label.Text = "times the faster of ulule/limiter and redis_rate (dashed: 1×)"
	p.Add(bars, texts, par)
	p.NominalY(titles...)
	// The margins leave room for a wider font than the one the text was measured in.
	p.X.Max, p.X.Padding, p.Y.Padding = highest*1.35, vg.Points(5), vg.Points(18)
	return p.Save(vg.Points(540), vg.Points(250), path)
}
