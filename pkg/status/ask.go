package status

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
)

// A user who cannot reach the drivers asks through a pod: they set AskAnnotation
// to a random text, and the pod's driver answers once, with an Event on the pod
// that carries the Report of that pod alone.
const (
	AskAnnotation = "keymount.dev/ask"
	// MaxAskBytes is the length of the longest ask that is answered.
	MaxAskBytes = 64
	// AnswerReason is the reason of the Event.
	AnswerReason = "VolumeReport"
)

const (
	reportAnnotation = "keymount.dev/report"
	sealAnnotation   = "keymount.dev/seal"
	// maxAnswerBytes is well within the API server's 256 KiB for annotations.
	maxAnswerBytes = 128 << 10
)

// Answer returns the annotations of the Event that answers an ask. They do not
// reveal the ask, so only someone who can read the pod could have written them.
func Answer(ask string, report Report) (map[string]string, error) {
	body, err := json.Marshal(report)
	if len(body) > maxAnswerBytes {
		body, err = json.Marshal(Report{Node: report.Node, Omitted: len(report.Volumes)})
	}
	return map[string]string{reportAnnotation: string(body), sealAnnotation: seal(ask, body)}, err
}

// ReadAnswer returns the report in an Event's annotations, if they answer this ask.
func ReadAnswer(ask string, annotations map[string]string) (report Report, ok bool) {
	body := []byte(annotations[reportAnnotation])
	ok = hmac.Equal([]byte(annotations[sealAnnotation]), []byte(seal(ask, body))) && json.Unmarshal(body, &report) == nil
	return report, ok
}

func seal(ask string, body []byte) string {
	mac := hmac.New(sha256.New, []byte(ask))
	mac.Write(body)
	return hex.EncodeToString(mac.Sum(nil))
}
