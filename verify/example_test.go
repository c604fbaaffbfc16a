package verify_test

import (
	"context"
	"fmt"
	"log"

	"github.com/anesplit/anesplit/verify"
)

func ExampleRun() {
	result, err := verify.Run(context.Background(), "bundle", verify.Options{Source: "checkpoint", MaxKL: 0.2})
	if err != nil {
		log.Fatal(err)
	}
	for _, check := range result.Checks {
		fmt.Printf("%s: %s: %s\n", check.Name, check.Status, check.Summary)
	}
	if !result.Passed {
		log.Fatal("do not ship this bundle")
	}
}
