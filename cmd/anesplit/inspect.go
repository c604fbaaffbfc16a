package main

import (
	"github.com/spf13/cobra"

	"github.com/anesplit/anesplit/inspect"
)

func (a *app) inspectCommand() *cobra.Command {
	var (
		opts   inspect.Options
		asJSON bool
	)
	cmd := &cobra.Command{
		Use:   "inspect PATH",
		Short: "Show the interface, ops and compression of a bundle or an .mlpackage",
		Long: `Inspect shows a bundle, or any .mlpackage that holds an ML program: each
function's inputs and outputs, its op counts, and how the weights are stored.
It reads no weights and checks no hashes; verify does that.`,
		Example: `  anesplit inspect out
  anesplit inspect out/chunk1.mlpackage --mil
  anesplit inspect out --json`,
		Args: oneArgument("PATH"),
		RunE: func(_ *cobra.Command, args []string) error {
			report, err := inspect.Path(args[0], opts)
			switch {
			case err != nil:
				return err
			case asJSON:
				return a.printJSON(report)
			}
			return report.WriteText(a.stdout)
		},
	}
	cmd.Flags().BoolVar(&opts.MIL, "mil", false, "also print each program as MIL text")
	jsonFlag(cmd, &asJSON)
	return cmd
}
