package bridge

import (
	"slices"
	"strings"
)

// Compile compiles an .mlpackage and returns the path of an .mlmodelc in a temporary folder.
// The caller must move or remove it.
func (b *Bridge) Compile(path string) (string, error) {
	defer b.Pool().Drain()
	url, err := b.url(path)
	if err != nil {
		return "", err
	}
	compiled, err := b.try(b.class(ModelCompile), ModelCompile, uintptr(url))
	if err != nil {
		return "", err
	}
	return b.goString(b.send(compiled, URLPath)), nil
}

// LoadModel returns the MLModel of an .mlmodelc.
func (b *Bridge) LoadModel(path string, units Units) (ID, error) {
	defer b.Pool().Drain()
	url, err := b.url(path)
	if err != nil {
		return 0, err
	}
	configuration := b.newConfiguration(units)
	defer b.Release(configuration)
	model, err := b.try(b.class(ModelLoad), ModelLoad, uintptr(url), uintptr(configuration))
	return b.send(model, ObjectRetain), err
}

func (b *Bridge) newConfiguration(units Units) ID {
	configuration := b.send(b.class(ConfigurationSetUnits), ObjectNew)
	b.send(configuration, ConfigurationSetUnits, uintptr(units))
	return configuration
}

// A Feature is an input or output of a model. Type is zero if it is not a multi-array.
type Feature struct {
	Name  string
	Key   ID // Name as an NSString
	Type  DataType
	Shape []int
}

// LoadFeatures describes a model's interface, sorted by name. The caller releases each Key.
func (b *Bridge) LoadFeatures(model ID) (inputs, outputs []Feature) {
	defer b.Pool().Drain()
	description := b.send(model, ModelDescription)
	return b.features(b.send(description, DescriptionInputs)), b.features(b.send(description, DescriptionOutputs))
}

func (b *Bridge) features(byName ID) []Feature {
	var features []Feature
	for _, key := range b.objects(b.send(byName, DictionaryKeys)) {
		constraint := b.send(b.send(byName, DictionaryObject, uintptr(key)), FeatureConstraint)
		features = append(features, Feature{
			Name:  b.goString(key),
			Key:   b.send(key, ObjectRetain),
			Type:  DataType(b.word(constraint, ConstraintDataType)),
			Shape: b.integers(nil, b.send(constraint, ConstraintShape)),
		})
	}
	slices.SortFunc(features, func(x, y Feature) int { return strings.Compare(x.Name, y.Name) })
	return features
}

// NewProvider returns an MLFeatureProvider that retains the arrays, and so sees later changes
// to their contents.
func (b *Bridge) NewProvider(keys, arrays []ID) (ID, error) {
	defer b.Pool().Drain()
	dictionary := b.newDictionary(keys, arrays)
	defer b.Release(dictionary)
	return b.try(b.send(b.class(ProviderInit), ObjectAlloc), ProviderInit, uintptr(dictionary))
}

// NewOptions returns MLPredictionOptions that propose the arrays as output backings.
func (b *Bridge) NewOptions(keys, arrays []ID) ID {
	defer b.Pool().Drain()
	dictionary := b.newDictionary(keys, arrays)
	defer b.Release(dictionary)
	options := b.send(b.class(OptionsSetBackings), ObjectNew)
	b.send(options, OptionsSetBackings, uintptr(dictionary))
	return options
}

// Predict runs a model. The caller holds a Pool, and the result lives as long as that does.
func (b *Bridge) Predict(model, provider, options ID) (ID, error) {
	return b.try(model, ModelPredict, uintptr(provider), uintptr(options))
}

// Output returns the MLMultiArray that a result of Predict holds under key, or nil.
// The caller holds the same Pool.
func (b *Bridge) Output(result, key ID) ID {
	return b.send(b.send(result, ProviderValue, uintptr(key)), ValueArray)
}
