package calibrate

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"path/filepath"
	"strings"

	"github.com/kerf/kerf/internal/atomicfile"
	"github.com/kerf/kerf/internal/runtime/kvplan"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/textfile"
)

const (
	sensitivityVersion  = 1
	maxSensitivityBytes = 16 << 20
	remeasure           = "run `kerf calibrate` with --text"
)

// sensitivityFile lies beside a plan, so that another budget needs no measuring.
type sensitivityFile struct {
	Version int `json:"version"`
	// Moments ties the file to the plan's calibration.
	Moments uint32        `json:"moments_crc32"`
	Layers  []Sensitivity `json:"layers"`
}

func sensitivityPath(plan string) string {
	plan = atomicfile.Target(plan)
	return strings.TrimSuffix(plan, filepath.Ext(plan)) + ".sensitivity.json"
}

func checksum(c kvplan.Calibration) uint32 {
	hash := crc32.NewIEEE()
	for _, heads := range c {
		for _, m := range heads {
			_ = binary.Write(hash, binary.LittleEndian, m.Mean) // a hash takes any write
		}
	}
	return hash.Sum32()
}

// Write saves a plan with the measurement that it came from.
func (m *Measurement) Write(path string, plan *kvplan.File) error {
	data, err := json.MarshalIndent(sensitivityFile{sensitivityVersion, checksum(m.Moments), m.Layers}, "", " ")
	if err != nil {
		return err
	}
	if err := plan.Write(path, m.Moments); err != nil {
		return err
	}
	return atomicfile.Write(sensitivityPath(path), append(data, '\n'))
}

// ReadMoments returns those that a plan names.
func ReadMoments(path string, layers []model.Attention) (kvplan.Calibration, error) {
	plan, err := kvplan.Load(path)
	if err != nil {
		return nil, err
	}
	moments, err := plan.Moments(layers)
	if err == nil && moments == nil {
		return nil, fmt.Errorf("%s names no calibration; %s", path, remeasure)
	}
	return moments, err
}

// Read returns the measurement that was written with a plan.
func Read(path string, layers []model.Attention) (*Measurement, error) {
	moments, err := ReadMoments(path, layers)
	if err != nil {
		return nil, err
	}
	path = sensitivityPath(path)
	data, err := textfile.Read(path, maxSensitivityBytes)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("there is no %s; keep it beside its plan, or %s", path, remeasure)
	}
	if err != nil {
		return nil, err
	}
	var file sensitivityFile
	switch err := json.Unmarshal(data, &file); {
	case err != nil:
		return nil, fmt.Errorf("%s is damaged (%w); %s", path, err, remeasure)
	case file.Version != sensitivityVersion:
		return nil, fmt.Errorf("%s has version %d, and this Kerf reads version %d; %s", path, file.Version, sensitivityVersion, remeasure)
	case file.Moments != checksum(moments) || len(file.Layers) != len(layers):
		return nil, fmt.Errorf("%s belongs to another calibration; %s", path, remeasure)
	}
	return &Measurement{Moments: moments, Layers: file.Layers}, nil
}
