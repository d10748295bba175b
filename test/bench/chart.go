package main

import (
	"errors"
	"image/color"
	"slices"
	"strconv"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/plotutil"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
)

// lineColors can be told apart with any kind of colour vision.
var lineColors = map[*contender]color.Color{
	ours:           color.RGBA{R: 0x00, G: 0x72, B: 0xb2, A: 0xff},
	pipelinedUlule: color.RGBA{R: 0xd5, G: 0x5e, B: 0x00, A: 0xff},
	ululePeer:      color.RGBA{R: 0xe6, G: 0x9f, B: 0x00, A: 0xff},
}

// drawChart draws throughput against callers.
func drawChart(path string, results []result) error {
	results = slices.DeleteFunc(slices.Clone(results), func(r result) bool { return !r.charted })
	if len(results) == 0 {
		return errors.New("the chart needs one of the workloads 1, 8, 64 and 512, with all its contenders")
	}
	p := plot.New()
	p.Title.Text = "Throughput of the whole middleware: median and range"
	p.Title.Padding = vg.Points(8)
	p.X.Label.Text = "concurrent callers"
	p.Y.Label.Text = "thousand requests a second (log scale)"
	p.Y.Label.Padding = vg.Points(6)
	p.Legend.Top = true
	p.Legend.Left = true
	p.Legend.XOffs = vg.Points(10)
	p.Legend.Padding = vg.Points(4)
	grid := plotter.NewGrid()
	grid.Vertical.Color = nil
	grid.Horizontal.Color = color.Gray{Y: 0xe4}
	p.Add(grid)
	for i, c := range results[0].contenders {
		if err := addLine(p, results, c, plotutil.Shape(i)); err != nil {
			return err
		}
	}
	var callers []string
	for _, r := range results {
		callers = append(callers, strconv.Itoa(r.callers))
	}
	p.NominalX(callers...)
	p.X.Min = -0.15
	p.X.Max += 0.15
	// On a logarithmic scale, equal ratios look equal at every number of callers.
	p.Y.Scale = plot.LogScale{}
	p.Y.Tick.Marker = plot.TickerFunc(doublingTicks)
	p.Y.Min *= 0.9
	p.Y.Max *= 1.1
	return p.Save(vg.Points(540), vg.Points(360), path)
}

func doublingTicks(_, high float64) (ticks []plot.Tick) {
	for n := 5; float64(n) <= high; n *= 2 {
		ticks = append(ticks, plot.Tick{Value: float64(n), Label: strconv.Itoa(n) + " "})
	}
	return ticks
}

func addLine(p *plot.Plot, results []result, c *contender, shape draw.GlyphDrawer) error {
	var points plotutil.ErrorPoints
	for i, r := range results {
		s := r.spread(c, thousandsPerSecond)
		points.XYs = append(points.XYs, plotter.XY{X: float64(i), Y: s.median})
		points.YErrors = append(points.YErrors, struct{ Low, High float64 }{s.median - s.low, s.high - s.median})
	}
	line, marks, err := plotter.NewLinePoints(points)
	if err != nil {
		return err
	}
	ranges, err := plotter.NewYErrorBars(points)
	if err != nil {
		return err
	}
	line.Color = lineColors[c]
	line.Width = vg.Points(1.5)
	marks.Color = lineColors[c]
	marks.Shape = shape
	ranges.Color = lineColors[c]
	p.Add(line, marks, ranges)
	p.Legend.Add(c.name, line, marks)
	return nil
}
