metadata description = 'The functions\' log, and the alerts that query it.'

param stack string
param location string
param alertEmail string
param retentionDays int
param principalId string

var metricsPublisher = '3913510d-42f4-4e42-8a64-420c390055eb'
var reader = 'acdd72a7-3385-48ef-bd42-f606fba81ae7'

var lines = 'traces | where message startswith "{" | extend line = parse_json(message)'
var passes = '${lines} | where line.metric == "health"'

// Each is a field of nodetide.model.health.Health.
var findings = {
  stuck_terminations: 'A machine that should have ended is still there.'
  latched_brakes: 'Too much of a pool looked unhealthy at once, so nodetide stopped ending its machines.'
  open_breakers: 'A template\'s machines do not boot or join, or cannot be made, so launches have stopped.'
  strays: 'Machines are unknown to their scheduler, or are copies of ours.'
  silent_agents: 'A scheduler has machines, and its agent sends no reports.'
  impaired_machines: 'Machines fail the checks of their cloud, or are to be retired.'
  unattended_machines: 'Machines run on that nobody seems to want, or whose budget is spent.'
  budget_alerts: 'A budget has reached a threshold of its alertAt.'
  unreadable_records: 'A record is garbled, or from a newer release.'
  lost_table: 'The table was lost, so terminations are paused.'
}

// An alert fires while its query gives a row. Its name is that of its section in docs/runbook.md.
var alerts = concat(
  map(items(findings), finding => {
    name: replace(finding.key, '_', '-')
    meaning: finding.value
    query: '${passes} | where toint(line.${finding.key}) > 0'
  }),
  [
    {
      name: 'no-pass'
      meaning: 'No pass has finished for 15 minutes.'
      query: '${passes} | summarize finished = count() | where finished == 0'
    }
    {
      name: 'failures'
      meaning: 'A listing or a step failed in every pass for 15 minutes.'
      query: '${passes} | summarize least = min(toint(line.failures)) | where least > 0'
    }
    {
      name: 'blocked-claims'
      meaning: 'Unclaimed machines are kept past their time, because their claims may be stuck.'
      query: '${passes} | where toint(line.blocked_claims) > 0 | summarize found = count() | where found > 3'
    }
    {
      name: 'held-machines'
      meaning: 'Machines bill with no work past their timeouts, and cannot be ended.'
      query: '${passes} | where toint(line.held_machines) > 0 | summarize found = count() | where found > 3'
    }
    {
      name: 'paused-terminations'
      meaning: 'Terminations have been paused for an hour.'
      window: 'PT1H'
      query: '${passes} | summarize least = min(toint(line.paused_terminations)), lasted = max(timestamp) - min(timestamp) | where least > 0 and lasted > 50m'
    }
    {
      name: 'dead-letters'
      meaning: 'A message failed five times, and is in a poison queue.'
      query: '${lines} | where line.metric == "dead_letters" and toint(line.requests) + toint(line.events) + toint(line.terminations) > 0'
    }
    {
      name: 'errors'
      meaning: 'A function failed or timed out.'
      query: 'requests | where success == false'
    }
  ]
)

resource workspace 'Microsoft.OperationalInsights/workspaces@2022-10-01' = {
  name: '${stack}-logs'
  location: location
  properties: { sku: { name: 'PerGB2018' }, retentionInDays: retentionDays }
}

resource insights 'Microsoft.Insights/components@2020-02-02' = {
  name: '${stack}-insights'
  location: location
  kind: 'web'
  properties: { Application_Type: 'web', WorkspaceResourceId: workspace.id, DisableLocalAuth: true }
}

resource publisher 'Microsoft.Authorization/roleAssignments@2022-04-01' = {
  scope: insights
  name: guid(insights.id, principalId, metricsPublisher)
  properties: {
    principalId: principalId
    principalType: 'ServicePrincipal'
    roleDefinitionId: subscriptionResourceId('Microsoft.Authorization/roleDefinitions', metricsPublisher)
  }
}

resource actionGroup 'Microsoft.Insights/actionGroups@2023-01-01' = {
  name: '${stack}-alerts'
  location: 'global'
  properties: {
    enabled: true
    groupShortName: take(stack, 12)
    emailReceivers: [{ name: 'operator', emailAddress: alertEmail }]
  }
}

// For `doctor`, which fails unless the group has a recipient.
resource groupReader 'Microsoft.Authorization/roleAssignments@2022-04-01' = {
  scope: actionGroup
  name: guid(actionGroup.id, principalId, reader)
  properties: {
    principalId: principalId
    principalType: 'ServicePrincipal'
    roleDefinitionId: subscriptionResourceId('Microsoft.Authorization/roleDefinitions', reader)
  }
}

resource rules 'Microsoft.Insights/scheduledQueryRules@2022-06-15' = [
  for alert in alerts: {
    name: '${stack}-${alert.name}'
    location: location
    properties: {
      description: '${alert.meaning} See docs/runbook.md#${alert.name}'
      enabled: true
      severity: 1
      scopes: [insights.id]
      evaluationFrequency: 'PT5M'
      windowSize: alert.?window ?? 'PT15M'
      autoMitigate: true
      skipQueryValidation: true // A new workspace has no tables yet.
      criteria: {
        allOf: [{ query: alert.query, timeAggregation: 'Count', operator: 'GreaterThan', threshold: 0 }]
      }
      actions: { actionGroups: [actionGroup.id] }
    }
  }
]

output insightsName string = insights.name
output actionGroupId string = actionGroup.id
