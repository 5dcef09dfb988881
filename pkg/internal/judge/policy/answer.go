// Package policy holds Backstop's decisions, as tables over facts that others
// have gathered. In each table the first row that fits decides. Nothing here
// reads or changes anything.
package policy

// Answer is the outcome of a read. Of several, max gives "any of them".
type Answer int

// The answers. Unknown never counts as No.
const (
	No Answer = iota
	Unknown
	Yes
)

// AnswerOf returns the answer of a read that may have failed.
func AnswerOf(isSo bool, err error) Answer {
	switch {
	case isSo:
		return Yes
	case err != nil:
		return Unknown
	}
	return No
}

// Record is what lies in the place of an attachment's record.
type Record int

// The kinds of record.
const (
	NoRecord Record = iota
	OfThisBoot
	OfEarlierBoot
	// Damaged was read, and is no record. Unreadable may be a sound one.
	Damaged
	Unreadable
	OfNewerFormat
)
