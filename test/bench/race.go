package main

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"text/tabwriter"
	"time"
)

// contender is one way to do a section's work.
type contender struct {
	name string
	// round does the work once, and returns the part that is timed.
	round func() time.Duration
	// peakKiB, if set, measures the resident memory of the contender's own process.
	peakKiB func() int
}

// timing is a contender's rounds.
type timing struct {
	contender
	median, p95 time.Duration
}

// race takes the contenders in turn, in a new order each round, so that drift
// and each one's aftermath fall on all alike.
func race(rounds int, contenders ...contender) []timing {
	warmUp := max(1, rounds/20)
	random := rand.New(rand.NewPCG(1, 1))
	samples := make([][]time.Duration, len(contenders))
	for round := range warmUp + rounds {
		for _, i := range random.Perm(len(contenders)) {
			if took := contenders[i].round(); round >= warmUp {
				samples[i] = append(samples[i], took)
			}
		}
	}
	timings := make([]timing, len(contenders))
	for i, s := range samples {
		slices.Sort(s)
		timings[i] = timing{contenders[i], s[len(s)/2], s[len(s)*95/100]}
	}
	return timings
}

// report prints each timing, less offset, as a multiple of unit.
func report(title string, timings []timing, offset, unit timing) {
	fmt.Printf("\n%s\n", title)
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\t\tmedian\tp95\tmedian ms\tp95 ms\tpeak MiB")
	for _, t := range timings {
		peak := ""
		if t.peakKiB != nil {
			peak = fmt.Sprintf("%.1f", float64(t.peakKiB())/1024)
		}
		fmt.Fprintf(table, "\t%s\t%.2f\t%.2f\t%.2f\t%.2f\t%s\n", t.name,
			float64(t.median-offset.median)/float64(unit.median), float64(t.p95-offset.p95)/float64(unit.p95),
			t.median.Seconds()*1000, t.p95.Seconds()*1000, peak)
	}
	check(table.Flush())
}

// reportOverFirst prints each timing as a multiple of the first.
func reportOverFirst(title string, timings []timing) {
	report(title, timings, timing{}, timings[0])
}

func timed(work func()) time.Duration {
	start := time.Now()
	work()
	return time.Since(start)
}
