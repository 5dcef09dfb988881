package main

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"text/tabwriter"
	"time"
)

// parts is the timed parts of one round: ADD and DEL, or just one.
type parts []time.Duration

// contender is one way to do a section's work.
type contender struct {
	name  string
	round func() parts
	// peakKiB, if set, measures the resident memory of the contender's own process.
	peakKiB func() int
}

// timing is a contender's rounds. Of several parts, the last column is their sum.
type timing struct {
	contender
	median, p95 parts
}

// race takes the contenders in turn, in a new order each round, so that drift
// and each one's aftermath fall on all alike.
func race(rounds int, contenders ...contender) []timing {
	warmUp := max(1, rounds/20)
	random := rand.New(rand.NewPCG(1, 1))
	samples := make([][]parts, len(contenders))
	for round := range warmUp + rounds {
		for _, i := range random.Perm(len(contenders)) {
			took := contenders[i].round()
			if len(took) == 2 {
				took = append(took, took[0]+took[1])
			}
			if round >= warmUp {
				samples[i] = append(samples[i], took)
			}
		}
	}
	timings := make([]timing, len(contenders))
	for i, s := range samples {
		timings[i].contender = contenders[i]
		for part := range s[0] {
			slices.SortFunc(s, func(a, b parts) int { return cmp.Compare(a[part], b[part]) })
			timings[i].median, timings[i].p95 = append(timings[i].median, s[len(s)/2][part]), append(timings[i].p95, s[len(s)*95/100][part])
		}
	}
	return timings
}

// report prints each timing, less offset if that is set, as a multiple of unit.
func report(title string, timings []timing, offset *timing, unit timing) {
	fmt.Printf("\n%s\n", title)
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	heads := map[int]string{1: "median (p95)\tms", 3: "ADD (p95)\tms\tDEL (p95)\tms\tboth (p95)\tms"}
	fmt.Fprintf(table, "\t\t%s\tpeak MiB\n", heads[len(unit.median)])
	for _, t := range timings {
		fmt.Fprintf(table, "\t%s", t.name)
		for part, median := range t.median {
			p95 := t.p95[part]
			if offset != nil {
				median, p95 = median-offset.median[part], p95-offset.p95[part]
			}
			fmt.Fprintf(table, "\t%.2f (%.2f)\t%.2f", float64(median)/float64(unit.median[part]), float64(p95)/float64(unit.p95[part]), t.median[part].Seconds()*1000)
		}
		if fmt.Fprint(table, "\t"); t.peakKiB != nil {
			fmt.Fprintf(table, "%.1f", float64(t.peakKiB())/1024)
		}
		fmt.Fprintln(table)
	}
	check(table.Flush())
}

// reportOverFirst prints each timing as a multiple of the first.
func reportOverFirst(title string, timings []timing) {
	report(title, timings, nil, timings[0])
}

// timed returns the time of each step.
func timed(steps ...func()) (took parts) {
	for _, step := range steps {
		start := time.Now()
		step()
		took = append(took, time.Since(start))
	}
	return took
}
